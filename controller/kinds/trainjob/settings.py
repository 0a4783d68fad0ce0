"""What a runtime adds to a TrainJob's settings, and which settings it rules out."""

from collections.abc import Iterator

from shunter.controller.api.kind import Context
from shunter.controller.api.settings import AGENT_SETTINGS, Defaults, Restriction, settings_in
from shunter.controller.api.values import JsonObject
from shunter.controller.frameworks.policies.policy import NODE
from shunter.controller.kinds.agent_injection import without_command
from shunter.controller.kinds.job_settings import SettingsReader
from shunter.controller.kinds.trainjob.layout import Layout
from shunter.controller.kinds.trainjob.runtime_spec import CONTAINER_OF_STEP, STEP_LABEL


def read_settings(metadata: JsonObject, context: Context, layout: Layout | None = None) -> SettingsReader:
    """`layout` is None while the job's runtime is unknown."""
    return SettingsReader(
        metadata,
        context,
        main_containers=CONTAINER_OF_STEP.values(),
        restrictions=list(_restrictions(layout)) if layout else (),
        runtime=_defaults(layout) if layout else None,
        always_reports=True,
    )


def _defaults(layout: Layout) -> Defaults:
    runtime = layout.runtime
    return Defaults(f"{runtime.kind} {runtime.metadata.name}", settings_in(runtime.metadata.annotations))


def _restrictions(layout: Layout) -> Iterator[Restriction]:
    policy, role = layout.policy, layout.runtime.trainer_role
    yield from policy.restrictions
    if role is None:
        yield Restriction(AGENT_SETTINGS, f"needs the agent, which needs a role labelled {STEP_LABEL}: trainer")
        return
    replacement = policy.command()
    if not (policy.training.node_container(role).get("command") if replacement is None else replacement):
        yield without_command(NODE, f"role {role}")
