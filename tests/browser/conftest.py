"""A real Chromium. Every test also fails on a script error, a breach of the policy, or a request to another host."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from yarl import URL

from tests.browser.records import simulate, store
from tests.support.node.host import ensure_debian_packages
from tests.ui.serving import serving

expect.set_options(timeout=60_000)


@pytest.fixture(scope="session")
def records():
    return simulate()


@pytest.fixture(scope="session")
def browser(records):
    """The records come first: they need an event loop, and Playwright keeps its own running in this thread."""
    ensure_debian_packages({"chromium": "chromium"})
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        yield browser


@pytest.fixture
def page(browser):
    problems = []

    def note_message(message):
        if "Content Security Policy" in message.text:
            problems.append(message.text)

    def note_request(request):
        if URL(request.url).host not in ("127.0.0.1", None):
            problems.append(request.url)

    with browser.new_context(viewport={"width": 1200, "height": 800}) as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", note_message)
        page.on("request", note_request)
        yield page
    assert problems == []


@pytest.fixture(scope="session")
def research(cluster, records):
    """A namespace with a job in each state."""
    namespace = cluster.new_namespace(manual=True, name="research")
    store(namespace, records)
    return namespace


@pytest.fixture(scope="session")
def ui(research, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("ui"), research.cluster.kubeconfig, "-n", research) as ui:
        yield ui
