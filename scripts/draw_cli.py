"""Draw docs/images/cli.svg from what `shunter list` and `shunter why` print in a sandbox.

The jobs are stand-ins that really run. The sandbox has no status server, so this script stores the progress report.
"""

import io
import os
import re
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

from shunter.cli.local_cluster import local_cluster
from shunter.controller.api.values import format_time
from shunter.controller.kinds.registry import KINDS

PICTURE = Path(__file__).resolve().parents[1] / "docs" / "images" / "cli.svg"
COLUMNS = 108
ANSI = [(0, 0, 0), (255, 123, 114), (86, 211, 100), (227, 179, 65), (121, 192, 255), (210, 168, 255), (86, 212, 221)]
THEME = TerminalTheme((22, 27, 34), (220, 224, 228), [*ANSI, (255, 255, 255)])
SLEEP = "import time; time.sleep(600)"
DIVERGE = """import os, time
for step in range(1, 600):
    time.sleep(1)
    loss = float("nan") if (step, os.environ["RANK"]) == (3, "2") else 2.4 / step
    print(f"step {step * 100} loss {loss:.3f}")
    if loss != loss:
        raise SystemExit("FloatingPointError: the loss is not finite")
"""


def job(kind, name, replicas, code, *, gpus=0, annotations=None, **run_policy):
    framework = kind.removesuffix("Job").lower()
    container = {"name": {"tf": "tensorflow"}.get(framework, framework), "image": "example.com/training:1"}
    container |= {"command": ["python", "-c", code], "resources": {"limits": {"nvidia.com/gpu": gpus} if gpus else {}}}
    template = {"restartPolicy": "OnFailure", "template": {"spec": {"containers": [container]}}}
    roles = {role: template | {"replicas": count} for role, count in replicas.items()}
    return {
        "apiVersion": "kubeflow.org/v1",
        "kind": kind,
        "metadata": {"name": name, "annotations": annotations or {}},
        "spec": {f"{framework}ReplicaSpecs": roles, "runPolicy": run_policy},
    }


JOBS = [
    job("PyTorchJob", "bert", {"Master": 1, "Worker": 3}, SLEEP),
    job("JAXJob", "diffusion", {"Worker": 4}, SLEEP, gpus=8),
    job(
        *("PyTorchJob", "llama", {"Master": 1, "Worker": 2}, DIVERGE),
        annotations={"shunter.dev/restart-scope": "job"},
        backoffLimit=2,
        cleanPodPolicy="Running",
    ),
    job("TFJob", "ranker", {"Worker": 2}, "pass"),
]


def record() -> Console:
    screen = Console(record=True, file=io.StringIO(), width=COLUMNS)
    with local_cluster() as sandbox:
        plane = sandbox.control_plane
        env = os.environ | {"KUBECONFIG": str(plane.kubeconfig), "FORCE_COLOR": "1", "COLUMNS": str(COLUMNS)}
        env |= {"TERM": "xterm", "NO_COLOR": ""}

        def kubectl_shunter(*words, check=True):
            command = [Path(sys.executable).with_name("kubectl-shunter"), *words]
            return subprocess.run(command, env=env, capture_output=True, text=True, check=check).stdout

        for body in JOBS:
            plane.api.create(KINDS[body["kind"]].resource, "default", body)
        kubectl_shunter("wait", "llama", "ranker", "--timeout=5m", check=False)
        report = {"progressPercentage": 64, "estimatedRemainingSeconds": 4400}
        status = {"trainerStatus": report | {"lastUpdatedTime": format_time(datetime.now(UTC))}}
        plane.api.patch(KINDS["PyTorchJob"].resource, "default", "bert", {"status": status}, "status")
        for words in (["list"], ["why", "llama"]):
            screen.print(
                Text.assemble("\n" * (words != ["list"]), ("$ ", "green"), "kubectl shunter ", " ".join(words))
            )
            screen.print(Text.from_ansi(kubectl_shunter(*words).rstrip("\n")))
    return screen


if __name__ == "__main__":
    svg = record().export_svg(title="", theme=THEME, unique_id="cli")
    # rich would have the reader's browser fetch a font.
    svg = re.sub(r"\s*(@font-face \{.*?\}|<!--.*?-->)", "", svg, flags=re.DOTALL)
    svg = svg.replace("Fira Code, monospace", "Menlo, Consolas, DejaVu Sans Mono, monospace")
    svg = svg.replace("<text ", '<text xml:space="preserve" ')
    PICTURE.parent.mkdir(exist_ok=True)
    PICTURE.write_text(svg, encoding="utf-8")
