"""A data-parallel training on virtual time: what the agent's real supervisor runs in place of processes."""

import asyncio
from typing import NamedTuple

from shunter.agent.attempt import Exit

LOST_PEER = "RuntimeError: Connection closed by peer\n"
STEP_SECONDS = 1
_IN_COLLECTIVE = [{"file": "/site-packages/torch/distributed/c10d.py", "line": 9, "function": "all_reduce"}]
_DEADLOCKED = [{"file": "/app/train.py", "line": 88, "function": "load", "code": "lock.acquire()"}]


def clock():
    return asyncio.get_running_loop().time()


class Start(NamedTuple):
    at: float
    rank: int
    attempt: int


class Gang:
    """One job's ranks. A step needs all of them, and so does a checkpoint."""

    def __init__(self, size):
        self.size = size
        self.ranks = []
        self.starts = []
        self.overlaps = []
        """Each start beside a process that should have been gone."""
        self.step = self.saved = self.lost_steps = 0
        self.total_steps = 1_000_000
        self.loss = "0.5"
        self.save_seconds = 3
        self.saves_on_sigterm = False
        self.without_handler = set()
        self.catches_signal = self.obeys_sigterm = self.peers_fall = self.prints = True
        """Unless `peers_fall`, the survivors of a crash stay in their collective."""
        self.on_start = lambda rank: None
        self._formed, self._stepped_at, self._saved_at = [], 0, None

    @property
    def members(self):
        """The living ranks, apart from those of pods that were forced out."""
        return [each for each in self.ranks if each.alive and each.has_pod()]

    @property
    def training(self):
        return bool(self._formed) and all(each.alive and not each.is_stuck for each in self._formed)

    def rank(self, number):
        (found,) = (each for each in self.members if each.number == number)
        return found

    def join(self, rank):
        self.ranks = [each for each in self.ranks if each.alive and each is not rank]
        for other in self.members:
            if other.attempt != rank.attempt or other.number == rank.number:
                self.overlaps.append(f"{rank} started beside {other}")
        self.ranks.append(rank)
        self.starts.append(Start(clock(), rank.number, rank.attempt))
        self.on_start(rank)

    def leave(self, rank, *, silently):
        if rank in self._formed:
            peers, self._formed, self._saved_at = self._formed, [], None
            for peer in peers if self.peers_fall and not silently else ():
                peer.lose_peer()

    def tick(self):
        fresh = [each for each in self.members if not each.has_trained]
        if len(fresh) == self.size and not any(each.is_stuck for each in fresh):
            self.lost_steps += self.step - self.saved
            self._formed, self._stepped_at, self._saved_at, self.step = fresh, clock(), None, self.saved
            for each in fresh:
                each.has_trained = True
        if not self.training:
            return
        if self._saved_at is not None:
            if clock() >= self._saved_at:
                self.saved = self.step
                self._end()
        elif clock() - self._stepped_at >= STEP_SECONDS:
            self._take_step()

    def _take_step(self):
        self._stepped_at, self.step = clock(), self.step + 1
        if self.step % 10 == 0:
            self.saved = self.step
        for each in self._formed if self.prints else ():
            each.print_step({"step": self.step, "total": self.total_steps, "metrics": {"loss": self.loss}})
        if self.step >= self.total_steps:
            self._end()
        elif any(each.signalled for each in self._formed):
            self._saved_at = clock() + self.save_seconds

    def _end(self):
        done, self._formed = self._formed, []
        for each in done:
            each.end(0)


class Rank:
    """One pod's command, as `shunter.agent.supervisor.Command`."""

    def __init__(self, gang, number, has_pod, on_change):
        self._gang, self.number, self.has_pod, self._on_change = gang, number, has_pod, on_change
        self.alive = self.cut_off = self.unkillable = False
        self.attempt, self._printed = None, []

    def __repr__(self):
        return f"rank {self.number} of attempt {self.attempt}"

    @property
    def is_stuck(self):
        return self.deadlocked or self.frozen or self.cut_off

    # What a test or the gang does to it.

    def end(self, code, log="", *, out_of_memory=False, silently=False):
        if self.alive:
            self.alive, self._exit, self._log = False, Exit(code, out_of_memory), log
            self._gang.leave(self, silently=silently or self.cut_off)
            self._on_change()

    def lose_peer(self):
        attempt = self.attempt

        def fall():
            if self.attempt == attempt and not self.is_stuck:
                self.end(1, LOST_PEER)

        asyncio.get_running_loop().call_later(0.2, fall)

    def print_step(self, progress):
        self._output_at, self._printed = clock(), [*self._printed[:1], (clock(), progress)]

    @property
    def progress(self):
        if not self._printed:
            return None
        (first_at, first), (last_at, last) = self._printed[0], self._printed[-1]
        ages = {"stepSecondsAgo": clock() - last_at, "firstStepSecondsAgo": clock() - first_at}
        return last | ages | {"firstStep": first["step"]}

    # What the supervisor does.

    def start(self, attempt):
        self.alive, self.attempt, self._output_at = True, attempt, clock()
        self.deadlocked = self.frozen = self.signalled = self.has_trained = False
        self._exit, self._log, self._printed = None, "", []
        self._gang.join(self)

    def poll(self):
        return self._exit

    def has_processes(self):
        return self.alive

    def terminate(self):
        if self._gang.saves_on_sigterm:
            self.signalled = True
        elif self._gang.obeys_sigterm and not self.unkillable:
            self.end(143)

    terminate_all = terminate

    def kill_all(self):
        if not self.unkillable:
            self.end(137)

    def send_checkpoint_signal(self, name):
        self.signalled = self._gang.catches_signal and self.number not in self._gang.without_handler
        return self.signalled

    def start_stack_dump(self):
        self.frozen, self._dumped_at = True, clock() + 1.5

    def stacks(self):
        frames = _DEADLOCKED if self.deadlocked else _IN_COLLECTIVE
        return [{"state": "answered", "frames": frames}] if clock() >= self._dumped_at else None

    def log(self):
        return self._log

    def last_output_at(self):
        return self._output_at
