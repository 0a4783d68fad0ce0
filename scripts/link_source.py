"""Install the checkout into the running virtual environment as links, so that new files need no reinstall.

Usage: link_source.py TREE FOLDER...
"""

import sys
import sysconfig
import tomllib
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent


def link_folders(tree: Path, folders: list[str]) -> None:
    package = tree / "shunter"
    package.mkdir(parents=True, exist_ok=True)
    for folder in folders:
        link = package / folder
        link.unlink(missing_ok=True)
        link.symlink_to(CHECKOUT / folder)
    Path(sysconfig.get_path("purelib"), "shunter.pth").write_text(f"{tree}\n")


def write_metadata(tree: Path, name: str, version: str) -> None:
    folder = tree / f"{name}.dist-info"
    folder.mkdir(exist_ok=True)
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")


def write_commands(scripts: dict[str, str]) -> None:
    for name, target in scripts.items():
        module, function = target.split(":")
        command = Path(sysconfig.get_path("scripts"), name)
        command.write_text(f"#!{sys.executable}\nfrom {module} import {function}\n\n{function}()\n")
        command.chmod(0o755)


def main() -> None:
    tree = Path(sys.argv[1]).resolve()
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    link_folders(tree, sys.argv[2:])
    write_metadata(tree, project["name"], project["version"])
    write_commands(project["scripts"])


if __name__ == "__main__":
    main()
