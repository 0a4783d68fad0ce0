"""The errors of the sandbox and its node."""


class SandboxError(Exception):
    """The sandbox cannot go on. The message is written for the user."""


class NotLaunchableError(Exception):
    """The container cannot start as things stand."""
