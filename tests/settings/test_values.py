"""What each setting's text means, and what is said of a bad one."""

import pytest

from shunter.controller.api.description import JOB_BUDGET, FailurePolicyAction, GroupFailure
from shunter.controller.api.progress_patterns import PATTERNS
from shunter.controller.api.settings import PARSERS, RestartScope, parse_setting
from shunter.controller.kinds.registry import KINDS
from tests.settings.described import describe, job_of, settings_of
from tests.support.jobs import mpi_job, training_runtime


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("max-restarts", "0", 0),
        ("restart-grace", "0s", 0),
        ("silence-timeout", "1h30m", 5400),
        ("checkpoint-signal", "USR1", "SIGUSR1"),
        ("checkpoint-signal", "SIGTERM", "SIGTERM"),
        ("checkpoint-notice", "5m", 300),
        ("node-timeout", "10s", 10),
        ("progress-pattern", "tqdm", PATTERNS["tqdm"]),
        ("progress-pattern", r"[*+]+ \++ \\z(?P<step>\d+?)", r"[*+]+ \++ \\z(?P<step>\d+?)"),
    ],
)
def test_a_value_reaches_its_field(name, text, value):
    assert getattr(settings_of({name: text}), name.replace("-", "_")) == value


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("profile", "sturdy", "use resilient"),
        ("restart-scope", "inplace", "use pod or job or in-place"),
        ("max-restarts", "-1", "not a count"),
        ("restart-grace", "5", "not a duration"),
        ("silence-timeout", "0s", "at least 1s"),
        ("node-timeout", "9s", "at least 10s"),
        ("checkpoint-signal", "SIGKILL", "use one of SIGUSR1"),
        ("checkpoint-signal", "STOP", "use one of SIGUSR1"),
        ("checkpoint-signal", "10", "use one of SIGUSR1"),
        ("progress-pattern", "", "needs a group"),
        ("progress-pattern", "transformer", "did you mean transformers?"),
        ("progress-pattern", "(?P<step>", "not a regular expression: missing )"),
        ("progress-pattern", "(?P<step>a{99999999999999999999})", "not a regular expression"),
        ("progress-pattern", "(" * 1000, "not a regular expression"),
        ("progress-pattern", "(?P<step>.)" + "a" * 1024, "at most 1024 characters"),
        ("progress-pattern", "(?P<step>.)" + "[a-\uffff][a-\\uffff][a-\\\uffff]" * 3, "at most 8 ranges"),
        ("progress-pattern", r"(?P<step>\d++)", "must not use ++"),
        ("progress-pattern", r"(?P<step>\d{1,3}+)", "must not use {1,3}+"),
        ("progress-pattern", r"(?>a)(?P<step>\d+)", "must not use (?>"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_value_is_refused_by_its_name(name, text, complaint):
    [problem] = describe(job_of(settings={name: text})).problems

    assert problem.path == f"metadata.annotations[shunter.dev/{name}]"
    assert complaint in problem.message


@pytest.mark.parametrize("pattern", PATTERNS.values(), ids=PATTERNS)
def test_our_own_patterns_meet_the_rules_for_a_users(pattern):
    assert parse_setting("progress-pattern", pattern) == pattern


def test_none_means_the_same_as_no_annotation():
    assert settings_of(dict.fromkeys(PARSERS.keys() - {"sidecars"}, "none")) == settings_of({})
    assert settings_of({"sidecars": "none"}).sidecars == {"none"}


def test_the_resilient_profile_is_four_settings_each_of_which_can_be_overridden():
    four = {"restart-scope": "in-place", "max-restarts": "10", "silence-timeout": "30m", "node-timeout": "60s"}
    changes = {"restart-scope": "job", "node-timeout": "none"}

    assert settings_of({"profile": "resilient"}) == settings_of(four)
    changed = settings_of({"profile": "resilient", **changes})
    assert (changed.restart_scope, changed.node_timeout, changed.max_restarts) == (RestartScope.JOB, None, 10)


@pytest.mark.parametrize(
    ("settings", "disruptions", "grace", "agent"),
    [
        ({}, None, None, False),
        ({"max-restarts": "3", "restart-grace": "2s", "checkpoint-notice": "9s"}, None, 2, False),
        ({"restart-scope": "job"}, 100, None, False),
        ({"restart-scope": "in-place"}, 100, 5, True),
        ({"restart-scope": "in-place", "restart-grace": "0s", "max-disruptions": "0"}, 0, 0, True),
        ({"checkpoint-signal": "USR1"}, 100, None, True),
        ({"node-timeout": "1m"}, 100, None, True),
        ({"silence-timeout": "1m"}, None, None, True),
        ({"progress-pattern": "tqdm", "progress-timeout": "1m"}, None, None, True),
    ],
)
def test_what_follows_from_other_settings(settings, disruptions, grace, agent):
    read = settings_of(settings)

    assert (read.max_disruptions, read.restart_grace, read.needs_agent) == (disruptions, grace, agent)


@pytest.mark.parametrize("kind", [*KINDS, "v2beta1"])
def test_max_restarts_wins_over_every_kinds_own_budget(kind):
    fields = {"settings": {"max-restarts": "7"}} | ({} if kind == "TrainJob" else {"backoff_limit": 2})
    body = mpi_job(**fields) if kind == "v2beta1" else job_of(kind, **fields)

    assert describe(body, runtime=training_runtime(max_restarts=2)).budgets[JOB_BUDGET] == 7


@pytest.mark.parametrize(
    ("settings", "action"), [({}, FailurePolicyAction.FAIL), ({"max-restarts": "1"}, FailurePolicyAction.RESTART_JOB)]
)
def test_max_restarts_restarts_a_train_job_whose_runtime_has_no_failure_policy(settings, action):
    job = describe(job_of("TrainJob", settings))

    assert job.failure_policy([GroupFailure("node-0", "BackoffLimitExceeded", "")]).action is action
