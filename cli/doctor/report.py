"""The results, for people and for scripts."""

from collections import Counter
from dataclasses import asdict

from rich.text import Text

from shunter.cli.doctor.checks import Result
from shunter.cli.doctor.findings import Status, worst
from shunter.cli.jobs.options import ExitCode
from shunter.cli.jobs.terminal import console
from shunter.controller.api.values import JsonObject, counted
from shunter.controller.planning.log_tail import one_line

_STYLES = {
    Status.OK: "green",
    Status.NOTE: "cyan",
    Status.WARNING: "yellow",
    Status.UNCHECKED: "magenta",
    Status.PROBLEM: "bold red",
}
_EXIT_CODES = {Status.PROBLEM: ExitCode.PROBLEM_FOUND, Status.UNCHECKED: ExitCode.NOT_CHECKED}


def exit_code(results: list[Result]) -> ExitCode:
    return _EXIT_CODES.get(worst(result.status for result in results), ExitCode.OK)


def as_data(results: list[Result]) -> JsonObject:
    checks = [
        {
            "name": result.name,
            "status": result.status.value,
            "findings": [asdict(finding) | {"status": finding.status.value} for finding in result.findings],
        }
        for result in results
    ]
    return {"status": worst(result.status for result in results).value, "checks": checks}


def print_report(results: list[Result]) -> None:
    status_width = max(map(len, Status)) + 2
    name_width = max(len(result.name) for result in results) + 2
    for result in results:
        for finding in result.findings:
            status = (finding.status.ljust(status_width), _STYLES[finding.status])
            console().print(Text.assemble(status, result.name.ljust(name_width), one_line(finding.message)))
            if finding.remedy:
                console().print(Text(" " * (status_width + name_width) + one_line(finding.remedy), "dim"))
    count = Counter(finding.status for result in results for finding in result.findings)
    totals = [counted(count[Status.PROBLEM], "problem"), counted(count[Status.WARNING], "warning")]
    if count[Status.UNCHECKED]:
        totals.append(f"{counted(count[Status.UNCHECKED], 'check')} not finished")
    console().print(Text(f"\n{', '.join(totals)}"))
