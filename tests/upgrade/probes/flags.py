"""Print every command, flag, choice and variable of a click program. `--help` would leave the hidden flags out.

Usage: flags.py MODULE:FUNCTION
"""

import json
import pkgutil
import sys

import click


def describe(command, context):
    path = context.command_path
    yield path
    for parameter in command.get_params(context):
        is_option = isinstance(parameter, click.Option)
        variables = [parameter.envvar] if isinstance(parameter.envvar, str) else parameter.envvar or ()
        yield from (f"{path} ${variable}" for variable in variables)
        for name in (*parameter.opts, *parameter.secondary_opts) if is_option else ["ARGUMENT"]:
            yield f"{path} {name}"
            yield from (f"{path} {name} {choice}" for choice in getattr(parameter.type, "choices", ()))
            if is_option:
                yield f"{path} {name} {'without' if parameter.is_flag else 'with'} a value"
            if parameter.multiple or parameter.nargs == -1:
                yield f"{path} {name} repeated"
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            inner = command.get_command(context, name)
            yield from describe(inner, click.Context(inner, context, name, **inner.context_settings))


if __name__ == "__main__":
    main = pkgutil.resolve_name(sys.argv[1])
    print(json.dumps(list(describe(main, click.Context(main, info_name="shunter", **main.context_settings)))))
