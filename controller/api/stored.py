"""The base of everything that is stored in `status.shunter`."""

from msgspec import Struct


class Stored(Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    pass
