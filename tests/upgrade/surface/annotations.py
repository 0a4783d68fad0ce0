"""The annotations, as `shunter lint` knows them."""

import json
import re
import subprocess

from tests.support.jobs import pytorch_job

# Each annotation is tried with all of these, and with the values that its row in the manual names.
VALUES = ("true", "false", "0", "3", "90s", "1h30m", "proxy,agent")
NONSENSE = "?!"


def documented_annotations(released):
    """A release's own tests have checked that this table is whole."""
    page = (released.source / "docs" / "reference.md").read_text()
    rows = re.findall(r"^\| `shunter\.dev/([\w-]+)` \|(.*?)\|", page, re.MULTILINE)
    assert rows, "docs/reference.md has no table of annotations"
    return {name: {*VALUES, *re.findall(r'`"?([^`"]+)"?`', meaning)} for name, meaning in rows}


def accepted(version, trials):
    """Return those of the (name, value) pairs that give no error."""
    jobs = (
        pytorch_job(f"job-{number}", settings={"report-progress": "true", name: value})
        for number, (name, value) in enumerate(trials)
    )
    manifests = "\n".join(map(json.dumps, jobs))
    command = [version.shunter, "lint", "--output=json", "-"]
    result = subprocess.run(command, input=manifests, capture_output=True, text=True, check=False)
    assert result.stdout, result.stderr
    # There is one job on each line.
    refused = {finding["line"] for finding in json.loads(result.stdout) if finding["severity"] == "error"}
    return {trial for line, trial in enumerate(trials, 1) if line not in refused}


def lost_annotations(released, later):
    documented = documented_annotations(released)
    trials = [(name, value) for name, values in documented.items() for value in (*values, NONSENSE)]
    before, after = accepted(released, trials), accepted(later, trials)
    assert {name for name, _ in before} == documented.keys(), "add a value that each annotation takes to VALUES"
    # An annotation that is still allowed but no longer read would take nonsense too.
    ignored = {f"shunter.dev/{name} is not read" for name, value in after - before if value == NONSENSE}
    return ignored | {f"shunter.dev/{name}: {value}" for name, value in before - after}
