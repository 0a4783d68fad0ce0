"""The test's own API server crashes, or falls silent, and comes back."""

import signal
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.browser.screenshots import save_screenshot
from tests.support.jobs import pytorch_job
from tests.ui.serving import job_path


@contextmanager
def crashed(plane):
    plane.stop_api_server()
    try:
        yield
    finally:
        plane.start_api_server()


@contextmanager
def silent(plane):
    plane.processes["kube-apiserver"].send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        plane.processes["kube-apiserver"].send_signal(signal.SIGCONT)


@pytest.mark.parametrize("outage", [silent, crashed])
def test_the_page_says_so_keeps_what_it_knew_and_catches_up(page, ui, research, outage):
    page.goto(ui.address)
    banner = page.get_by_text("There has been no update from the cluster since")
    expect(banner).to_be_hidden()

    with outage(research.cluster.control_plane):
        expect(banner).to_be_visible()
        expect(page.locator(".live")).to_have_text("Offline")
        save_screenshot(page, "offline")
        assert "lock.acquire()" in ui.get(job_path(research, "llama-pretrain")).text

    research.create(pytorch_job("afterwards", namespace=research))
    expect(page.get_by_role("link", name="afterwards")).to_be_visible()
    expect(banner).to_be_hidden()
    research.delete("PyTorchJob", "afterwards")
    expect(page.get_by_role("link", name="afterwards")).to_be_hidden()
