"""Where a command acts. Every `--help` loads this, so it imports nothing heavy."""

import shlex
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Target:
    """The cluster and namespace, as far as the user named them."""

    kubeconfig: str | None = None
    context: str | None = None
    namespace: str | None = None

    def command_line(self, program: str, *words: str) -> str:
        """Return a command that reaches the same place."""
        flags = {"-n": self.namespace, "--context": self.context, "--kubeconfig": self.kubeconfig}
        given = [word for flag, value in flags.items() if value for word in (flag, value)]
        return f"{program} {shlex.join([*words, *given])}"


def program_name() -> str:
    return "kubectl shunter" if Path(sys.argv[0]).stem == "kubectl-shunter" else "shunter"
