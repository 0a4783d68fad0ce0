"""`shunter run`: the operator, with Training Operator's flags and our own."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from shunter.cli.go_flags import DURATION, GoFlagsCommand, switch

F = TypeVar("F", bound=Callable[..., Any])

_WEBHOOK_FLAGS = ("webhook-server-port", "webhook-service-name", "webhook-secret-name")
_IGNORED_ZAP_FLAGS = ("zap-stacktrace-level", "zap-time-encoding")


def _ignored_flags(command: F) -> F:
    for name in (*_WEBHOOK_FLAGS, *_IGNORED_ZAP_FLAGS):
        command = click.option(f"--{name}", hidden=True)(command)
    return switch("--zap-devel", default=True, hidden=True)(command)


@click.command("run", cls=GoFlagsCommand, context_settings={"show_default": True})
@click.option(
    "--kubeconfig", metavar="FILE", help="Without it: $KUBECONFIG, the pod's service account, ~/.kube/config."
)
@click.option("--context", help="The kubeconfig's context to use.")
@click.option(
    "--namespace",
    multiple=True,
    envvar="KUBEFLOW_NAMESPACE",
    help="Watch only these; repeat it or use commas. Else all.",
)
@click.option("--enable-scheme", metavar="KIND", multiple=True, help="Run only these kinds; repeat it or use commas.")
@click.option("--controller-threads", type=click.IntRange(1, 1000), default=16, help="Jobs synced at once.")
@click.option("--kube-api-qps", type=click.FloatRange(0, min_open=True), default=1000, help="Requests a second.")
@click.option("--kube-api-burst", type=click.IntRange(1), default=2000, help="Requests that may go at once above that.")
@click.option("--max-replicas", type=click.IntRange(1, 10_000), default=10_000, help="Refuse jobs with more pods.")
@click.option("--metrics-bind-address", default=":8080", help="Serves /metrics; 0 turns it off.")
@click.option("--health-probe-bind-address", default=":8081", help="Serves /healthz and /readyz; 0 turns it off.")
@switch("--leader-elect", help="Sync jobs only while holding a Lease, so that several replicas can run.")
@click.option("--leader-election-id", default="1ca428e5.training-operator.kubeflow.org", help="The Lease's name.")
@click.option("--leader-election-lease-duration", type=DURATION, default="15s", help="How long standbys wait.")
@click.option(
    "--leader-election-renew-deadline", type=DURATION, default="10s", help="The leader stops if it cannot renew."
)
@click.option("--leader-election-retry-period", type=DURATION, default="2s", help="Between renewals.")
@click.option("--gang-scheduler-name", default="", help="volcano, kai-scheduler, or a scheduler-plugins scheduler.")
@switch("--worker-services", help="Give every PyTorch worker a Service, not only the Master.")
@click.option(
    "--sidecar-containers", default="istio-proxy,linkerd-proxy", help="Containers that never end by themselves."
)
@click.option(
    "--job-default",
    metavar="NAME=VALUE",
    multiple=True,
    help="A setting that every new job inherits, such as profile=resilient; repeat it for more.",
)
@switch("--stop-failed-pods", help="Stop the live pods of every failed job, keeping their logs.")
@click.option(
    "--force-delete-after", type=DURATION, help="Force out a pod on an unreachable node once it is this long overdue."
)
@click.option(
    "--failure-log",
    type=click.Choice(["fetch", "message", "off"]),
    default="fetch",
    help="A failure's log tail: from the pod's log if need be, from its termination message only, or none.",
)
@click.option(
    "--pytorch-init-container-image", help="For the container that waits for the Master; empty leaves it out."
)
@click.option("--pytorch-init-container-max-tries", type=click.IntRange(1), default=100, help="Look-ups, 2 s apart.")
@click.option(
    "--pytorch-init-container-template-file",
    metavar="FILE",
    default="/etc/config/initContainer.yaml",
    help="If it exists, a YAML list of containers to use instead.",
)
@click.option("--mpi-kubectl-delivery-image", help="The image that brings kubectl to an MPIJob's launcher.")
@switch("--status-server", default=True, help="Take progress reports from training code.")
@click.option("--status-server-bind-address", default=":10443", help="Where it listens.")
@click.option(
    "--status-server-service", default="kubeflow-trainer-controller-manager", help="The Service in front of it."
)
@click.option("--status-server-url", default="", help="The base URL given to pods, if not that Service's.")
@click.option(
    "--status-server-secret", default="kubeflow-trainer-webhook-cert", help="The Secret with its certificate."
)
@switch("--status-server-secret-external", help="Someone else keeps that Secret; only read it.")
@click.option(
    "--advertise-address",
    envvar="POD_IP",
    default="",
    help="The IP address at which standbys reach this replica to relay agents; by default $POD_IP.",
)
@click.option(
    "--log-format",
    "--zap-encoder",
    type=click.Choice(["auto", "json", "console"]),
    default="auto",
    help="auto is console on a terminal, and JSON elsewhere.",
)
@click.option(
    "--log-level", "--zap-log-level", default="info", help="debug, info, warning or error; a number means debug."
)
@_ignored_flags
def command(**flags: Any) -> None:
    """Run the operator. Flags take one dash or two, and a switch is turned off with =false."""
    from shunter.cli.serving import serve

    serve(flags, [f"--{name}" for name in _WEBHOOK_FLAGS if flags[name.replace("-", "_")] is not None])
