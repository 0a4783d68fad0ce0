"""The programs, with their commands and flags."""

import tomllib


def flags(version):
    scripts = tomllib.loads((version.source / "pyproject.toml").read_text())["project"]["scripts"]
    return {*scripts, *version.probe("flags.py", scripts["shunter"])}


def lost_flags(released, later):
    return flags(released) - flags(later)
