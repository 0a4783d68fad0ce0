"""How a command ends."""

from enum import IntEnum


class ExitCode(IntEnum):
    """click itself gives 1 for an error and 2 for wrong usage."""

    OK = 0
    JOB_FAILED = 3
    TIMED_OUT = 4
    JOB_DELETED = 5
    # What a shell reports for a program that the signal killed.
    INTERRUPTED = 130
    BROKEN_PIPE = 141


OUTCOMES = "Exits with 0 if the job succeeded, 3 if it failed, 4 on a timeout and 5 if it was deleted."
