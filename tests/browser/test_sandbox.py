"""From `shunter sandbox --ui` to the logs of a job that really runs, and restarts in place."""

import os
import re
import shlex

from playwright.sync_api import expect

from shunter.sandbox.processes import Process
from shunter.sandbox.programs import ensure_programs
from tests.browser.screenshots import save_screenshot
from tests.cli.commands import shell_job
from tests.support.cluster import Kubectl
from tests.support.operator_process import SHUNTER
from tests.ui.serving import MARKUP, browser_script

# The test moves it on by creating files.
SCRIPT = f"""await() {{ until [ -e $1 ]; do sleep 0.1; done; }}
    if [ $SHUNTER_ATTEMPT = 0 ]; then echo ValueError: {shlex.quote(MARKUP)}; await crash; exit 1; fi
    seq -f 'step %g' 100; await more; echo 'step 101'; await end"""


def test_a_job_appears_runs_and_restarts_without_a_reload(page, tmp_path):
    env = os.environ | browser_script(tmp_path)
    with Process("the sandbox", [SHUNTER, "sandbox", "--ui"], tmp_path / "log", env=env, cwd=tmp_path) as sandbox:
        sandbox.wait_until((tmp_path / "opened").exists, "the browser to start")
        page.goto((tmp_path / "opened").read_text().strip())
        expect(page.locator("#no-jobs")).to_contain_text("No jobs in any namespace")
        save_screenshot(page, "no-jobs")

        [kubeconfig] = tmp_path.glob("shunter-sandbox-*/kubeconfig")
        fields = {"workers": None, "restart_policy": "OnFailure", "settings": {"restart-scope": "in-place"}}
        Kubectl(ensure_programs("kubectl")["kubectl"], kubeconfig).apply(shell_job("live", SCRIPT, "default", **fields))
        page.locator("tbody").get_by_role("link", name="live").click()
        log, attempt = page.get_by_role("region", name="The log"), page.get_by_role("combobox", name="Attempt")
        expect(log).to_contain_text(MARKUP)

        (tmp_path / "crash").touch()
        expect(log).to_contain_text("step 100")
        expect(log).not_to_contain_text("ValueError")
        expect(page.locator("#incident-A")).to_contain_text(MARKUP)
        expect(page.locator("main img, main script")).to_have_count(0)

        attempt.select_option("0")
        expect(log).to_contain_text(MARKUP)
        expect(log).not_to_contain_text("step")
        attempt.select_option("Latest")
        expect(log).to_contain_text("step 100")
        save_screenshot(page, "logs", full_page=True)

        # A log that the reader has scrolled back in waits for them, while the rest of the page goes on.
        page.get_by_text("Attempts, and the nodes of each").click()
        log.evaluate("log => { log.scrollTop = -300; }")
        (tmp_path / "more").touch()
        (tmp_path / "end").touch()
        expect(page.locator("#heading .state")).to_have_text("Succeeded")
        expect(page.locator("#attempts table")).to_be_visible()
        assert (log.evaluate("log => log.scrollTop"), "step 101" in log.inner_text()) == (-300, False)
        log.evaluate("log => { log.scrollTop = 0; }")
        expect(log).to_contain_text(re.compile(r"step 101\s*$"))

        assert sandbox.stop() == 0
        expect(page.get_by_text("shunter ui does not answer")).to_be_visible()
        save_screenshot(page, "stopped")
    assert list(tmp_path.glob("shunter-*")) == []
