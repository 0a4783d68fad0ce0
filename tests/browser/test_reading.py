"""What a reader finds on the pages of jobs with a past."""

import json
import re
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from playwright.sync_api import expect

from shunter.controller.view.costs import duration
from tests.browser.screenshots import save_screenshot
from tests.cli.commands import PROGRAMS
from tests.support.node.host import run
from tests.ui.serving import job_path


def test_the_timeline_draws_what_the_report_says_with_each_incident_on_it(page, ui, research):
    flags = ("-n", research, "--kubeconfig", research.cluster.kubeconfig, "-o", "json")
    report = json.loads(run(PROGRAMS / "shunter", "report", "llama-pretrain", *flags))
    page.goto(ui.address + job_path(research, "llama-pretrain"))
    save_screenshot(page, "readme")

    # The last span is still growing.
    titles = [
        re.escape(f"{each['bucket'].capitalize()} for {duration(each['seconds'])},") for each in report["segments"]
    ]
    expect(page.locator("#spans title")).to_have_text([*map(re.compile, titles[:-1]), re.compile("Training")])
    expect(page.locator(".legend .bucket")).to_have_text(["Starting", "Restarting", "Redone", "Training", "Stalled"])
    textures = page.locator("pattern path").evaluate_all("paths => paths.map((path) => path.getAttribute('d'))")
    assert len(set(textures)) == 7
    stall = page.locator("#spans rect", has_text="Stalled").last.bounding_box()
    marker = page.get_by_role("link", name="Incident C: Hang").bounding_box()
    assert abs(marker["x"] + marker["width"] / 2 - stall["x"] - stall["width"]) < 2

    page.get_by_role("link", name="Incident C: Hang").press("Enter")

    expect(page.locator("#incident-C")).to_be_focused()
    expect(page.locator("#incident-C .stacks h3")).to_have_text(["Rank 2", "Ranks 0-1,3"])
    expect(page.locator("#incident-C .stacks pre").first).to_contain_text("lock.acquire()")
    expect(page.locator("#figures")).to_contain_text("loss 1.")
    expect(page.locator("#ranks tbody td:first-child")).to_have_text(["0", "1", "2", "3"])


def test_the_cluster_page_leads_to_why_a_job_holds_idle_gpus(page, ui):
    page.goto(ui.address + "cluster")
    expect(page.locator("#idle tbody tr")).to_have_text(
        [re.compile(r"whisper-large.*16\s*Starting", re.DOTALL), re.compile(r"resnet-sweep.*8\s*Lingering", re.DOTALL)]
    )
    expect(page.locator("#node-gpu-1 td")).to_have_text(["gpu-1", "1", "resnet-sweep", "1", "resnet-sweep"])

    page.get_by_role("link", name="whisper-large").click()

    expect(page.locator("#why h2")).to_have_text("Why it waits: Unschedulable")
    expect(page.locator("#why")).to_contain_text("2 of 4 pods unschedulable: Insufficient nvidia.com/gpu")


def test_a_job_can_be_found_and_opened_by_keyboard(page, ui):
    page.goto(ui.address)
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to the content")).to_be_in_viewport(ratio=1)
    for key in "jjjk":
        page.keyboard.press(key)
    expect(page.get_by_role("link", name="whisper-large")).to_be_focused()

    page.keyboard.type("/resnet")
    expect(page.locator("tbody a")).to_have_text(["resnet-sweep"])
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")

    expect(page.locator("#why h2")).to_have_text("Why it failed: Crash")
    page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value("resnet")


def test_the_filter_works_without_scripts(browser, ui):
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(ui.address)
        page.get_by_role("searchbox").fill("bert")
        page.get_by_role("button", name="Filter").click()
        expect(page.locator("tbody a")).to_have_text(["bert-finetune"])


def test_a_site_on_another_port_can_neither_fetch_nor_frame_it(browser, ui, tmp_path):
    (tmp_path / "index.html").write_text(f'<iframe src="{ui.address}"></iframe>')
    fetch = "address => fetch(address, { mode: 'no-cors' }).then(() => 'fetched', () => 'refused')"
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site, browser.new_context() as context:
        Thread(target=site.serve_forever, daemon=True).start()
        page = context.new_page()
        page.goto(f"http://127.0.0.1:{site.server_port}/")

        assert [page.evaluate(fetch, address) for address in (page.url, ui.address)] == ["fetched", "refused"]
        assert "llama-pretrain" not in page.frames[1].content()
        site.shutdown()
