"""The real agent, as the archive that pods get, and a stand-in for the status server on loopback."""

import json
import os
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import suppress
from datetime import UTC, datetime

import psutil

from shunter.controller.kinds.agent_archive import agent_archive
from shunter.controller.progress.certificates import renew
from shunter.sandbox.processes import LOOPBACK
from tests.support.waiting import wait_for

PATH = "/apis/kubeflow.org/v1/namespaces/team/pytorchjobs/train/status"
TIMEOUT_SECONDS = 60


class Operator:
    """Records what the agent sends. It answers each heartbeat with one, and each hello with its latest message."""

    def __init__(self, folder):
        self.folder = folder
        self.messages = []
        self.silent = False
        self._connection = None
        self._lock = threading.Lock()
        self.direct(1, "wait")
        self.rotate_credentials("first-token")
        self._listener = socket.create_server((LOOPBACK, 0))
        self.url = f"https://{LOOPBACK}:{self._listener.getsockname()[1]}{PATH}"
        threading.Thread(target=self._accept, daemon=True).start()

    def rotate_credentials(self, token, *, trusted=True):
        secret = renew({}, [LOOPBACK], datetime.now(UTC))
        (self.folder / "pair.pem").write_bytes(secret["tls.crt"] + secret["tls.key"])
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.folder / "pair.pem")
        context.set_alpn_protocols(["shunter-agent/1"])
        self._context = context
        (self.folder / "token").write_text(token)
        if trusted:
            (self.folder / "ca.crt").write_bytes(secret["ca.crt"])

    def direct(self, attempt, action, grace=30, **fields):
        self.send({"directive": {"attempt": attempt, "action": action, "restartGraceSeconds": grace, **fields}})

    def send(self, message):
        with self._lock:
            self._latest = (message if isinstance(message, bytes) else json.dumps(message).encode()) + b"\n"
            self._write(self._latest)

    def hang_up(self):
        with self._lock, suppress(OSError):
            if self._connection:
                socket.socket.shutdown(self._connection, socket.SHUT_RDWR)

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.hang_up()

    def received(self, kind):
        return [message[kind] for message in list(self.messages) if kind in message]

    def wait_for_state(self, *present, **fields):
        def reached():
            states = self.received("state")
            found = [each for each in states if fields.items() <= each.items() and set(present) <= set(each)]
            assert found, states[-1:]
            return found[0]

        return wait_for(reached, f"a state with {present} {fields}", TIMEOUT_SECONDS)

    def timed_progress(self):
        return [heartbeat["progress"] for heartbeat in self.received("heartbeat") if "progress" in heartbeat]

    def progress(self):
        timing = ("stepSecondsAgo", "firstStep", "firstStepSecondsAgo")
        return [{key: value for key, value in each.items() if key not in timing} for each in self.timed_progress()]

    def _write(self, line):
        with suppress(OSError):
            if self._connection and not self.silent:
                self._connection.sendall(line)

    def _accept(self):
        with suppress(OSError):
            while True:
                plain, _ = self._listener.accept()
                try:
                    connection = self._context.wrap_socket(plain, server_side=True)
                except OSError as error:
                    self.messages.append({"handshakeFailed": str(error)})
                    continue
                with suppress(OSError), connection, connection.makefile("rb") as lines:
                    self._serve(connection, lines)

    def _serve(self, connection, lines):
        # An agent that is killed may leave half a line.
        while (line := lines.readline()).endswith(b"\n"):
            with self._lock:
                self._connection = connection
                self.messages.append(message := json.loads(line))
                if "state" not in message:
                    self._write(self._latest if "hello" in message else b"\n")


class Pod:
    """One run of the agent, whose output goes to files unless `popen` says otherwise."""

    def __init__(self, folder, url, command, flags=(), *, python=sys.executable, grace=30, prefix=(), **popen):
        (folder / "agent.pyz").write_bytes(agent_archive())
        self._stdout, self._stderr = folder / "stdout", folder / "stderr"
        agent = [python, "-I", "-S", folder / "agent.pyz", "--server", url, "--attempt=1", f"--grace-period={grace}"]
        with self._stdout.open("wb") as stdout, self._stderr.open("wb") as stderr:
            defaults = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr, "cwd": folder}
            self.process = subprocess.Popen([*prefix, *agent, *flags, "--", *command], **defaults | popen)

    @property
    def stdout(self):
        return self._stdout.read_bytes()

    @property
    def stderr(self):
        return self._stderr.read_bytes()

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def wait_for_output(self, text, count=1):
        def printed():
            assert self.stdout.count(text.encode()) >= count, self.stdout[-1000:] + self.stderr[-2000:]
            return True

        wait_for(printed, f"{text!r} in the output", TIMEOUT_SECONDS)

    def wait(self):
        return self.process.wait(TIMEOUT_SECONDS)

    def kill(self):
        if self.process.poll() is None:
            for process in self.descendants():
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.process.kill()
            self.process.wait()


def mark(attempt):
    return b"shunter-agent: starting the command in attempt %d\n" % attempt


def shell(script):
    return ["sh", "-c", script]


def python(script):
    return [sys.executable, "-S", "-c", script]


def environment(**variables):
    return {"PATH": os.environ["PATH"], **variables}
