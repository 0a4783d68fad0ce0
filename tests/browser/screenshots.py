"""Pictures for a person to look at."""

from pathlib import Path

FOLDER = Path(__file__).parents[2] / "build" / "screenshots"


def save_screenshot(page, name, *, full_page=False):
    page.screenshot(path=FOLDER / f"{name}.png", full_page=full_page)
