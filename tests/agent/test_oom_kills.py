"""The kernel's count of OOM kills, in each place where a container may find it."""

import pytest

from shunter.agent import procfs

V2 = "low 0\nhigh 0\nmax 9\noom 4\noom_kill 2\noom_group_kill 0\n"
V1 = "oom_kill_disable 0\nunder_oom 0\noom_kill 2\n"


@pytest.mark.parametrize(
    ("membership", "file", "text", "count"),
    [
        ("0::/\n", "memory.events", V2, 2),
        ("0::/kubepods/pod/main\n", "kubepods/pod/main/memory.events", V2, 2),
        ("4:memory:/kubepods/pod/main\n2:cpu,cpuacct:/\n0::/\n", "memory/memory.oom_control", V1, 2),
        ("", "unrelated", V2, 0),
    ],
)
def test_the_count_is_found(tmp_path, monkeypatch, membership, file, text, count):
    for path, content in ((tmp_path / "self/cgroup", membership), (tmp_path / file, text)):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    monkeypatch.setattr(procfs, "PROC", tmp_path)
    monkeypatch.setattr(procfs, "_CGROUPS", tmp_path)

    assert procfs.count_oom_kills() == count
