"""Write the chart's copies of the CRDs. Run it after changing controller/crds."""

import json
from pathlib import Path

from shunter.controller.crds import all_crds

FOLDER = Path(__file__).resolve().parent.parent / "charts" / "shunter" / "files" / "crds"


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    for stale in FOLDER.glob("*.json"):
        stale.unlink()
    for crd in all_crds():
        # Compact, because Helm stores each file twice in a Secret of at most 1 MiB. `shunter crds` is for reading.
        text = json.dumps(crd, separators=(",", ":"))
        (FOLDER / f"{crd['metadata']['name']}.json").write_text(f"{text}\n")


if __name__ == "__main__":
    main()
