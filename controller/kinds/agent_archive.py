"""The agent as the one file that a pod's Python runs."""

from functools import cache
from importlib.resources import files
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

# Any Python can run this much, where the agent's own files would only give an older one a SyntaxError.
_MAIN = b"""\
import sys

if sys.version_info < (3, 8):
    sys.exit("Shunter's agent needs Python 3.8 or later, and %s is %d.%d" % ((sys.executable,) + sys.version_info[:2]))

from shunter_agent.main import main

sys.exit(main())
"""


@cache
def agent_archive() -> bytes:
    """Zip our own installed source, once. Equal sources give equal bytes, since no entry has a file's time or mode."""
    modules = (each for each in files("shunter.agent").iterdir() if each.name.endswith(".py"))
    sources = {"__main__.py": _MAIN} | {f"shunter_agent/{each.name}": each.read_bytes() for each in modules}
    buffer = BytesIO()
    with ZipFile(buffer, "w") as archive:
        for name, source in sorted(sources.items()):
            archive.writestr(ZipInfo(name), source, ZIP_DEFLATED)
    return buffer.getvalue()
