"""Compacting a sandbox's etcd, with the real etcdctl."""

import json
import subprocess

from shunter.sandbox.programs import ensure_programs


def new_revision(etcd):
    """Make a revision and return it. etcd refuses to compact the same one twice."""
    return json.loads(_etcdctl(etcd, "put", "/sandbox/compaction", "now"))["header"]["revision"]


def compact(etcd, revision):
    """Discard all history before this revision."""
    _etcdctl(etcd, "compact", "--physical", str(revision))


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
