"""Find what a program left running."""

import psutil


def processes_mentioning(folder):
    """Return the commands of the live processes that have `folder` in an argument or as their TMPDIR."""
    return [
        process.info["cmdline"]
        for process in psutil.process_iter(["cmdline", "environ"])
        if any(str(folder) in argument for argument in process.info["cmdline"] or ())
        or (process.info["environ"] or {}).get("TMPDIR") == str(folder)
    ]
