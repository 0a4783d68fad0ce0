"""Each page can be read in light and dark, on a wide screen and a narrow one."""

import pytest

from tests.browser.screenshots import save_screenshot
from tests.ui.serving import job_path

PAGES = {
    "jobs": "",
    "cluster": "cluster",
    "running": job_path("research", "llama-pretrain"),
    "failed": job_path("research", "resnet-sweep"),
    "waiting": job_path("research", "whisper-large"),
    "missing": job_path("research", "nobody"),
}
# A canvas turns any colour into sRGB, and lays translucent backgrounds over each other. The ratio is WCAG's.
FAINT_TEXT = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (colours) => {
    for (const colour of colours) { canvas.fillStyle = colour; canvas.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) => byte / 255)
      .map((part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (each) => (each ? [...behind(each.parentElement), getComputedStyle(each).backgroundColor] : []);
  const hasText = (element) => [...element.childNodes].some((node) => node.nodeType === 3 && node.data.trim());
  return [...document.querySelectorAll("body :not(svg *)")].filter((each) => hasText(each) && each.checkVisibility())
    .filter((each) => {
      const ratio = luminance(behind(each)) / luminance([getComputedStyle(each).color]);
      return Math.max(ratio, 1 / ratio) < 4.5;
    }).map((each) => each.outerHTML.slice(0, 100));
}"""


@pytest.mark.parametrize("name", PAGES)
def test_text_has_contrast_and_fits_the_window(page, ui, name):
    page.goto(ui.address + PAGES[name])
    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.documentElement).backgroundColor"))
        save_screenshot(page, f"{name}-{scheme}", full_page=True)
        assert page.evaluate(FAINT_TEXT) == []
    assert len(backgrounds) == 2

    for width in (1200, 800, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width
    save_screenshot(page, f"{name}-narrow", full_page=True)
