"""Flags as Go programs take them, so that an existing Deployment's arguments keep working."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


class Duration(click.ParamType[float]):
    name = "duration"

    def convert(self, value: str | float, param: click.Parameter | None, ctx: click.Context | None) -> float:
        from shunter.controller.api.values import parse_duration

        if value == "0":
            return 0.0
        try:
            return parse_duration(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(str(error), param, ctx)


DURATION = Duration()


def switch(name: str, *, default: bool = False, **attributes: Any) -> Callable[[F], F]:
    """A boolean that is given bare, or as `=true` or `=false`."""
    return click.option(name, type=click.BOOL, default=default, metavar="[=BOOL]", **attributes)


class GoFlagsCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = {name: option for option in self.params for name in option.opts}
        rewritten, is_value = [], False
        for given in args:
            name, equals, value = given.partition("=")
            option = None if is_value else options.get(name) or options.get(f"-{name}")
            is_switch = option is not None and option.type is click.BOOL
            if option is None:
                rewritten.append(given)
            else:
                rewritten.append(f"--{name.lstrip('-')}" + (f"={value}" if equals else "=true" if is_switch else ""))
            is_value = option is not None and not equals and not is_switch
        return super().parse_args(ctx, rewritten)
