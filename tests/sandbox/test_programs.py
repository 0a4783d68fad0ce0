"""The cache of downloaded programs."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from shunter.sandbox import programs
from shunter.sandbox.errors import SandboxError
from shunter.sandbox.programs import ensure_programs


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("SHUNTER_K8S_BIN", raising=False)


def test_concurrent_callers_share_one_download(monkeypatch):
    downloads = []

    async def install(package, prefix, progress):
        downloads.append(package.name)
        time.sleep(0.1)  # Keeps the window open for the others.
        prefix.mkdir()

    monkeypatch.setattr(programs, "_install", install)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(ensure_programs, ["kube-apiserver", "kube-scheduler"] * 2))

    assert downloads == ["kubernetes-server"]


async def test_a_broken_download_says_why_and_is_started_afresh(monkeypatch):
    async def break_off(package, prefix, progress):
        (prefix / "half").mkdir(parents=True)
        raise ConnectionResetError("connection reset")

    async def install(package, prefix, progress):
        (prefix / "bin").mkdir(parents=True)

    monkeypatch.setattr(programs, "_install", break_off)
    with pytest.raises(SandboxError, match=r"cannot install etcd .*connection reset\n.*SHUNTER_K8S_BIN"):
        ensure_programs("etcd")

    monkeypatch.setattr(programs, "_install", install)
    prefix = ensure_programs("etcd")["etcd"].parent.parent
    assert sorted(path.name for path in prefix.iterdir()) == [".complete", "bin"]
