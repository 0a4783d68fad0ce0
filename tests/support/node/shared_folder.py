"""The test's end of the folder through which `faulty_train.py` takes orders and tells what it has done."""

import json
from pathlib import Path

FAULTY_TRAIN = Path(__file__).with_name("faulty_train.py")


class SharedFolder:
    def __init__(self, folder, pace):
        self.folder = folder
        self.set_pace(pace)

    def set_pace(self, seconds):
        """Set the pause after each step."""
        (self.folder / "pace.new").write_text(str(seconds))
        (self.folder / "pace.new").replace(self.folder / "pace")

    def order(self, fault, rank):
        """Leave an order for one of the faults in `faulty_train.py`."""
        (self.folder / f"{fault}-{rank}").touch()

    def journal(self, event, **wanted):
        file = self.folder / "journal"
        *lines, _unfinished = (file.read_text() if file.exists() else "").split("\n")
        return [entry for entry in map(json.loads, lines) if (wanted | {"event": event}).items() <= entry.items()]

    def furthest_step(self):
        return max((entry["step"] for entry in self.journal("step")), default=0)

    def steps_redone(self):
        steps = [entry["step"] for entry in self.journal("step", rank=0)]
        return len(steps) - len(set(steps))

    def weights(self):
        """Every pair of a step and the weights after it that any rank has had."""
        return {(entry["step"], entry["weights"]) for entry in self.journal("step")}

    def pid_of(self, rank):
        """The rank's own process, and not the torchrun above it, as its container knows it."""
        return self.journal("rendezvous", rank=rank)[-1]["pid"]
