"""What a container's command starts, as far as its words tell."""

import re
import shlex
from collections.abc import Iterator
from itertools import dropwhile, pairwise

from shunter.cli.unpacking import UNPACK_COMMAND
from shunter.controller.api.values import JsonObject

_SHELLS = ("sh", "bash", "dash", "zsh")
_PYTHON = re.compile(r"python[0-9.]*")
_ASSIGNMENT = re.compile(r"\w+=")
_PROCESSES_FLAG = re.compile(r"--nproc[-_]per[-_]node(?:=(.*))?")
_TORCHRUN_MODULES = ("torch.distributed.run", "torch.distributed.launch")
_BUILT_ON_TORCHRUN = (["tune", "run"], ["accelerate", "launch"])
# What a script commonly does besides training. None of these starts a rank.
_CHORES = ("apt-get", "cd", "cp", "echo", "export", "git", "ls", "mkdir", "nvidia-smi", "pip", "pip3", "set", "tee")
_LONGEST_SCRIPT = 1 << 16


def commands_of(container: JsonObject) -> list[list[str]]:
    """Return the container's command, or each command of its shell script. An image's ENTRYPOINT is unknown."""
    if not container.get("command"):
        return []
    words = [*container["command"], *container.get("args", ())]
    words = _program_first(words[len(UNPACK_COMMAND) :] if words[: len(UNPACK_COMMAND)] == UNPACK_COMMAND else words)
    if words and words[0] in _SHELLS:
        script = next((word for flag, word in pairwise(words) if re.fullmatch(r"-[a-z]*c[a-z]*", flag)), None)
        if script is not None and len(script) <= _LONGEST_SCRIPT:
            return list(filter(None, map(_program_first, _split_script(script))))
    return [words] if words else []


def _program_first(words: list[str]) -> list[str]:
    rest = list(dropwhile(lambda word: word in ("exec", "env") or _ASSIGNMENT.match(word), words))
    return [rest[0].rpartition("/")[2], *rest[1:]] if rest else []


def _split_script(script: str) -> Iterator[list[str]]:
    # shlex would drop the newline that ends a comment, and with it the end of a command.
    script = re.sub(r"(?m)^[ \t]*#.*", "", script).replace("\\\n", " ").replace("2>&1", "")
    lexer = shlex.shlex(script, posix=True, punctuation_chars=";&|\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    command: list[str] = []
    try:
        words = list(lexer)
    except ValueError:
        return
    for word in (*words, ";"):
        if word and not word.strip(";&|\n"):
            yield command
            command = []
        else:
            command.append(word)


def runs_torchrun(command: list[str]) -> bool:
    as_module = _PYTHON.fullmatch(command[0]) and any(word in _TORCHRUN_MODULES for word in command)
    return bool(command[0] == "torchrun" or as_module or command[:2] in _BUILT_ON_TORCHRUN)


def processes_asked_by(command: list[str]) -> str | None:
    """Return the value of torchrun's flag, which wins over its variable."""
    for word, following in pairwise((*command, "")):
        if flag := _PROCESSES_FLAG.fullmatch(word):
            return flag[1] or following
    return None


def lone_script(commands: list[list[str]]) -> str | None:
    """Return the file that Python runs with no launcher, if nothing else among the commands could start the ranks."""
    rest = [command for command in commands if command[0] not in _CHORES]
    if len(rest) != 1 or not _PYTHON.fullmatch(rest[0][0]):
        return None
    first = next((word for word in rest[0][1:] if word not in ("-u", "-B", "-O")), "")
    return first if first.endswith(".py") else None
