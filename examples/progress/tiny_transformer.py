"""Trains a tiny GPT-2 to count. Nothing here mentions progress: in a job, transformers reports it by itself."""

import tempfile

from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

VOCABULARY = 32

config = GPT2Config(
    vocab_size=VOCABULARY, n_positions=8, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
)
sequences = [[(start + step) % VOCABULARY for step in range(8)] for start in range(VOCABULARY)]

with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        output_dir=folder, max_steps=40, learning_rate=0.01, logging_steps=10, save_strategy="no", disable_tqdm=True
    )
    dataset = [{"input_ids": sequence, "labels": sequence} for sequence in sequences]
    Trainer(model=GPT2LMHeadModel(config), args=arguments, train_dataset=dataset).train()
