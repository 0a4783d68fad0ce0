"""Software that we did not write, installed on first use and kept in the user's cache."""

import fcntl
import hashlib
import subprocess
import sys
from pathlib import Path

from shunter.sandbox.programs import cache_folder

REQUIREMENTS = Path(__file__).parents[2] / "requirements"


def ensure_venv(name):
    """Return the folder of a virtual environment that holds `requirements/NAME.txt`."""
    pins = REQUIREMENTS / f"{name}.txt"
    folder = cache_folder() / "venvs" / name
    stamp = folder / "installed"
    digest = hashlib.sha256(pins.read_bytes() + sys.version.encode()).hexdigest()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != digest:
            uv = [sys.executable, "-m", "uv", "--quiet"]
            subprocess.run([*uv, "venv", "--clear", "--seed", "--python", sys.executable, folder], check=True)
            # Pods mount the folder read-only, so what is not compiled now is compiled by every pod.
            subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", folder, "-r", pins], check=True)
            stamp.write_text(digest)
    return folder
