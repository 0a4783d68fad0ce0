"""The sandbox's one error."""


class SandboxError(Exception):
    """The sandbox cannot go on. The message is written for the user."""
