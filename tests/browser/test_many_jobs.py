"""The list with 1,000 jobs, while they change."""

from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

from tests.browser.screenshots import save_screenshot
from tests.support.jobs import pytorch_job
from tests.ui.serving import serving

STEMS = ("a-sweep-over-learning-rates-and-batch-sizes", "bert", "resnet")


def test_a_long_list_is_paged_and_an_update_moves_neither_focus_nor_scroll(page, cluster, records, tmp_path):
    namespace = cluster.new_namespace(manual=True)
    names = [f"{STEMS[number % 3]}-{number:03}" for number in range(1000)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda name: namespace.create(pytorch_job(name, namespace=namespace)), names))
    names.sort()

    with serving(tmp_path, cluster.kubeconfig, "-n", namespace) as ui:
        page.goto(ui.address)
        rows, footer = page.locator("tbody a"), page.get_by_role("navigation", name="Pages of the list")
        expect(rows).to_have_text(names[:100])
        page.get_by_role("link", name="Next").click()
        expect(footer).to_contain_text("101\N{EN DASH}200 of 1,000")
        page.get_by_role("link", name="Previous").click()
        expect(rows.first).to_have_text(names[0])

        focused = page.get_by_role("link", name=names[50])
        focused.evaluate("link => { link.focus(); link.closest('tr').scrollIntoView(); scrollBy(0, 80); }")
        scrolled = page.evaluate("scrollY")
        # A running job sorts before the new ones.
        for name, place in ((names[50], 0), (names[70], 1)):
            namespace.patch("PyTorchJob", name, {"status": records[0]["llama-pretrain"]["status"]}, "status")
            expect(rows.nth(place)).to_have_text(name)
            expect(focused).to_be_focused()
            assert page.evaluate("scrollY") == scrolled > 0

        page.keyboard.press("/")
        save_screenshot(page, "many-jobs")
        page.keyboard.type(names[999])
        expect(rows).to_have_text([names[999]])
        page.goto(ui.address + "cluster")
        expect(page.locator(".heading")).to_contain_text("From the 1000 jobs")
