"""Compacting a sandbox's etcd, and filling it."""

import json
import ssl
import subprocess
from base64 import b64encode
from contextlib import closing
from http.client import HTTPSConnection
from itertools import islice

from shunter.sandbox.programs import ensure_programs


def new_revision(etcd):
    """Make a revision and return it. etcd refuses to compact the same one twice."""
    return json.loads(_etcdctl(etcd, "put", "/sandbox/compaction", "now"))["header"]["revision"]


def compact(etcd, revision):
    """Discard all history before this revision."""
    _etcdctl(etcd, "compact", "--physical", str(revision))


def put_all(etcd, entries):
    """Store (key, value) pairs of up to 40 KB each. etcdctl would need a process for each transaction."""
    tls = ssl.create_default_context(cafile=etcd.authority.certificate)
    tls.load_cert_chain(etcd.identity.certificate, etcd.identity.key)
    encoded = ([b64encode(text.encode()).decode() for text in entry] for entry in entries)
    with closing(HTTPSConnection(etcd.url.removeprefix("https://"), context=tls, timeout=60)) as connection:
        while puts := [{"requestPut": {"key": key, "value": value}} for key, value in islice(encoded, 32)]:
            connection.request("POST", "/v3/kv/txn", json.dumps({"success": puts}))
            reply = connection.getresponse().read()
            assert json.loads(reply).get("succeeded"), reply


def _etcdctl(etcd, *arguments):
    command = [
        str(ensure_programs("etcdctl")["etcdctl"]),
        f"--endpoints={etcd.url}",
        f"--cacert={etcd.authority.certificate}",
        f"--cert={etcd.identity.certificate}",
        f"--key={etcd.identity.key}",
        "--command-timeout=60s",
        "--write-out=json",
        *arguments,
    ]
    return subprocess.run(command, env={}, check=True, stdout=subprocess.PIPE).stdout
