"""`shunter ui` as a process of its own, for the tests of its pages with and without a browser."""

import html
import re
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from typing import NamedTuple

from yarl import URL

from shunter.sandbox.processes import Process
from tests.support.operator_process import SHUNTER
from tests.support.waiting import wait_for

ADDRESS = re.compile(r"http://127\.0\.0\.1:\d+/[\w-]+/")
MARKUP = """<img src=x onerror="document.title='broken'"></pre><script>document.title='broken'</script>"""


class Reply(NamedTuple):
    status: int
    headers: dict
    body: str

    @property
    def text(self):
        """What a reader sees, on one line."""
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", self.body)).split())


class Ui:
    def __init__(self, process):
        process.wait_until(lambda: "Paste" in process.log.read_text(), "the address")
        self.process = process
        self.address = ADDRESS.search(process.log.read_text())[0]
        self.url = URL(self.address)

    def get(self, path="", method="GET", **headers):
        """A path that begins with a slash goes without the secret."""
        with closing(HTTPConnection(self.url.host, self.url.port, timeout=60)) as connection:
            target = path if path.startswith("/") else self.url.path + path
            connection.request(method, target, headers={name.replace("_", "-"): each for name, each in headers.items()})
            response = connection.getresponse()
            return Reply(response.status, dict(response.headers), response.read().decode())

    def shows(self, path, text):
        def reply_with_text():
            reply = self.get(path)
            assert text in reply.text, reply.text
            return reply

        return wait_for(reply_with_text, f"{text!r} on the page", timeout=60)


@contextmanager
def serving(folder, kubeconfig, *flags, env=None):
    with Process("shunter ui", [SHUNTER, "ui", f"--kubeconfig={kubeconfig}", *flags], folder / "ui.log", env=env) as ui:
        yield Ui(ui)
        assert ui.stop() == 0, ui.log_tail()
        assert "Traceback" not in ui.log.read_text(), ui.log_tail(60)


def browser_script(folder):
    """Return the variables for a browser that writes its arguments to the file `opened`."""
    script = folder / "browser"
    script.write_text(f'#!/bin/sh\necho "$@" > {folder}/opening && mv {folder}/opening {folder}/opened\n')
    script.chmod(0o755)
    return {"BROWSER": str(script), "TMPDIR": str(folder)}


def job_path(namespace, name):
    return f"jobs/{namespace}/pytorchjob/{name}"
