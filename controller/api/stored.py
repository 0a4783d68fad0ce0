"""The base of everything that is stored in `status.shunter`."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

Moment = Annotated[datetime, Meta(tz=True)]
"""A time without a zone cannot be compared with ours, so a status that holds one counts as damaged."""


class Stored(Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    pass
