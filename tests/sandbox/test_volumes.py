"""The volumes of the sandbox's node: as mounts, and where a machine forbids those, as rewritten paths."""

import subprocess
import sys
from pathlib import Path

import pytest

from shunter.informers.resources import CONFIG_MAPS, SECRETS
from shunter.sandbox.node import launch
from shunter.sandbox.node.claims import CLAIMS
from shunter.sandbox.node.mounts import Mount, can_mount, with_mounts
from shunter.sandbox.node.volumes import Volumes
from tests.sandbox.test_node import env, output_of, pod, shell

needs_mounts = pytest.mark.skipif(not can_mount(), reason="this machine lets this user make no mount namespace")
SCRATCH = {"name": "scratch", "emptyDir": {}}


def mount(name, path, **fields):
    return {"name": name, "mountPath": path, **fields}


def test_a_claim_outlasts_its_pods_and_an_empty_dir_only_its_containers(namespace):
    claim = {"accessModes": ["ReadWriteOnce"], "storageClassName": "any", "resources": {"requests": {"storage": "9Ti"}}}
    namespace.create({"metadata": {"name": "saved"}, "spec": claim}, CLAIMS)
    volumes = [SCRATCH, {"name": "saved", "persistentVolumeClaim": {"claimName": "saved"}}]
    mounts = {"volumeMounts": [mount("scratch", "/scratch"), mount("saved", "/saved")]}
    write = shell("echo $HOSTNAME | tee -a /scratch/names >> /saved/names", "write", **mounts)
    read = shell("cat /scratch/names; echo and; cat /saved/names", **mounts)

    for name in "pq":
        namespace.create(pod(read, name=name, initContainers=[write], volumes=volumes))
        namespace.wait_for_phase(name, "Succeeded")

    assert namespace.logs("q").split() == ["q", "and", "p", "q"]


@needs_mounts
def test_a_path_in_the_code_finds_its_volume_which_the_machine_does_not_see(namespace, tmp_path):
    script = f"#!/bin/sh\ncat /keys/first /etc/shunter-key {tmp_path}/host {tmp_path}/new/key; touch /code/x /keys/x"
    namespace.create({"metadata": {"name": "c"}, "data": {"run": f"{script}; touch /code/inner/x"}}, CONFIG_MAPS)
    namespace.create({"metadata": {"name": "s"}, "stringData": {"key": "k\n"}}, SECRETS)
    (tmp_path / "host").write_text("host\n")
    volumes = [
        SCRATCH,
        {"name": "code", "configMap": {"name": "c", "defaultMode": 0o755}},
        {"name": "whole", "secret": {"secretName": "s"}},
        {"name": "chosen", "secret": {"secretName": "s", "items": [{"key": "key", "path": "first"}]}},
    ]
    mounts = [
        mount("scratch", "/code/inner", subPathExpr="$(PART)"),
        mount("code", "/code/"),
        mount("chosen", "/keys"),
        mount("whole", "/etc/shunter-key", subPath="key"),
        mount("whole", f"{tmp_path}/new"),
    ]
    container = shell("/code/run", volumeMounts=mounts, env=env(PART="a/b", LANG="C"))

    *read, code, keys = output_of(namespace, pod(container, volumes=volumes)).splitlines()

    assert read == ["k", "k", "host", "k"]
    assert (code, keys) == tuple(f"touch: cannot touch '/{name}/x': Read-only file system" for name in ("code", "keys"))
    assert not [path for path in ("/code", "/keys", "/etc/shunter-key", tmp_path / "new") if Path(path).exists()]


@needs_mounts
def test_a_volume_that_covers_our_python_neither_hides_it_nor_lets_it_be_changed(tmp_path):
    for name in ("volume", "root"):
        (tmp_path / name).mkdir()
    covering = Mount(tmp_path / "volume", Path(sys.prefix).parent, False)
    script = "import os, sys, pytest; print(os.access(sys.prefix, os.W_OK), os.access(f'{sys.prefix}/..', os.W_OK))"

    command = with_mounts([sys.executable, "-c", script], [covering], tmp_path / "root", "/")

    assert subprocess.check_output(command, text=True) == "False True\n"


async def test_without_a_mount_namespace_paths_are_rewritten(monkeypatch, tmp_path):
    monkeypatch.setattr(launch, "can_mount", lambda: False)
    container = shell("true", env=env(OUT="/OUT/x:/OUTER"), workingDir="/OUT")
    container |= {"command": ["/OUT/RUN"], "volumeMounts": [mount("scratch", "/OUT/", subPath="part")]}
    body = pod(container, volumes=[SCRATCH])
    body["metadata"]["namespace"] = "default"
    volumes, names = Volumes(body, None, tmp_path, tmp_path), launch.Names({}, {})
    monkeypatch.setattr(names, "resolves", lambda *_: False)

    process = await launch.prepare_launch(body, container, None, names, volumes, ignore_devices=False)

    folder = Path(process.directory)
    assert (folder.is_dir(), folder.is_relative_to(tmp_path), folder.name) == (True, True, "part")
    assert (process.command[-1], process.env["OUT"]) == (f"{folder}/RUN", f"{folder}/x:/OUTER")
