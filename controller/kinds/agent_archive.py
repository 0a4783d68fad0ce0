"""The agent as the one file that a pod's Python runs."""

from functools import cache
from importlib.resources import files
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

_MAIN = b"import sys\n\nfrom shunter_agent.main import main\n\nsys.exit(main())\n"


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
