"""Trains a tiny model with the framework that the argument names, for the sake of what that framework prints."""

import sys

import torch

DATA = [{"x": torch.tensor([float(index)]), "labels": torch.tensor([2.0 * index])} for index in range(14)]


def with_transformers():
    from tqdm.auto import tqdm
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Linear):
        def forward(self, x, labels):
            return {"loss": torch.nn.functional.mse_loss(super().forward(x), labels)}

    list(tqdm(range(500), desc="Map", unit=" examples"))
    schedule = {"max_steps": 12, "logging_steps": 4, "eval_strategy": "steps", "eval_steps": 6, "save_strategy": "no"}
    arguments = TrainingArguments("out", use_cpu=True, report_to=[], per_device_eval_batch_size=2, **schedule)
    Trainer(Model(1, 1), arguments, train_dataset=DATA, eval_dataset=DATA).train()


def with_lightning():
    from pytorch_lightning import LightningModule, Trainer
    from pytorch_lightning.callbacks import TQDMProgressBar

    class Model(LightningModule):
        def __init__(self):
            super().__init__()
            self.line = torch.nn.Linear(1, 1)

        def training_step(self, batch):
            self.log("train_loss", loss := torch.nn.functional.mse_loss(self.line(batch["x"]), batch["labels"]), True)
            return loss

        def validation_step(self, _):
            self.log("val_loss", -1.0, prog_bar=True)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.001)

    loaders = torch.utils.data.DataLoader(DATA, batch_size=2), torch.utils.data.DataLoader(DATA)
    trainer = Trainer(max_epochs=2, accelerator="cpu", logger=False, callbacks=[TQDMProgressBar()])
    trainer.fit(Model(), *loaders)


def with_tqdm():
    from tqdm import tqdm

    for step in (bar := tqdm(range(5), desc="train")):
        list(tqdm(range(9), leave=False))
        bar.set_postfix(accuracy=0.5, loss=1e-7 / (step + 1), val_loss=3)


if __name__ == "__main__":
    {"transformers": with_transformers, "lightning": with_lightning, "tqdm": with_tqdm}[sys.argv[1]]()
