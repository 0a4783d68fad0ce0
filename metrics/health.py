"""Whether the process should be restarted, and whether it is ready for work."""

from collections.abc import Callable

Check = Callable[[], str | None]
"""Returns the problem, or None if all is well. It runs on the event loop and must not block."""


class Health:
    def __init__(self) -> None:
        self._liveness: list[tuple[str, Check]] = []
        self._readiness: list[tuple[str, Check]] = []

    def add_liveness(self, name: str, check: Check) -> None:
        """Add a check for a fault that only a restart cures."""
        self._liveness.append((name, check))

    def add_readiness(self, name: str, check: Check) -> None:
        self._readiness.append((name, check))

    def liveness_problems(self) -> list[str]:
        return _problems(self._liveness)

    def readiness_problems(self) -> list[str]:
        return _problems(self._readiness)


def _problems(checks: list[tuple[str, Check]]) -> list[str]:
    return [f"{name}: {problem}" for name, check in checks if (problem := _run(check)) is not None]


def _run(check: Check) -> str | None:
    try:
        return check()
    except Exception as error:
        return f"the check raised {error!r}"
