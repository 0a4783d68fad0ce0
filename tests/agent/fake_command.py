"""A command without processes, for driving the real `Supervisor` on a clock of the test's own."""

from shunter.agent.attempt import Exit


class FakeCommand:
    """It ends only when the test says so, or when it is killed. `calls` records what was done to it."""

    def __init__(self, clock):
        self._clock = clock
        self.calls = []
        self.alive = False
        self.leftovers = False
        self.catches_checkpoint_signal = True
        self.dumped = None
        self._exit = None
        self._output_at = None

    def end(self, code):
        self.alive, self._exit = False, Exit(code)

    def start(self, attempt):
        assert not self.has_processes(), "two attempts overlap"
        self.calls.append(f"start {attempt}")
        self.alive, self._exit, self.dumped, self._output_at = True, None, None, self._clock()

    def poll(self):
        return self._exit

    def has_processes(self):
        return self.alive or self.leftovers

    def terminate(self):
        self.calls.append("terminate")

    def terminate_all(self):
        self.calls.append("terminate all")

    def kill_all(self):
        self.calls.append("kill all")
        self.leftovers = False
        if self.alive:
            self.end(137)

    def send_checkpoint_signal(self, name):
        self.calls.append(name)
        return self.catches_checkpoint_signal

    def start_stack_dump(self):
        self.calls.append("dump")

    def stacks(self):
        return self.dumped

    def log(self):
        return "the log"

    def last_output_at(self):
        return self._output_at
