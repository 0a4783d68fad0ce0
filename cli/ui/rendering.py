"""The templates, and how they write values."""

from datetime import datetime

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from shunter.cli.ui.job_cache import job_key
from shunter.controller.api.values import counted, format_time
from shunter.controller.planning.log_tail import plain_lines, plain_text
from shunter.controller.view.costs import duration, gpu_hours, percent
from shunter.controller.view.explanation import stack_heading
from shunter.controller.view.job_report import BUCKET_MEANINGS


def template_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("shunter.cli.ui"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_as_plain_text,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    writers = (counted, duration, format_time, gpu_hours, job_key, local_time, percent, plain_lines, stack_heading)
    environment.filters.update({each.__name__: each for each in writers})
    environment.globals["BUCKET_MEANINGS"] = BUCKET_MEANINGS
    return environment


def _as_plain_text(value: object) -> object:
    """Escaping leaves terminal colours in, and the characters that reverse the direction of text."""
    return plain_text(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def local_time(moment: datetime, pattern: str = "%b %d, %H:%M:%S") -> str:
    """The browser is on this machine, so our time zone is the reader's."""
    return moment.astimezone().strftime(pattern)
