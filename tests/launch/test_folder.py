"""What `launch` ships of a folder, and what a pod then finds."""

import os
import random
import subprocess
import sys
from base64 import b64decode

import pytest

from shunter.cli.jobs.terminal import CommandError
from shunter.cli.launch import folder as folder_module
from shunter.cli.launch.archive import MAX_ARCHIVE_BYTES, pack, secrets_for
from shunter.cli.launch.entrypoint import default_name, entrypoint
from shunter.cli.launch.folder import read_folder
from tests.launch.folders import write

PRIVATE_KEY = "-----BEGIN " + "PRIVATE KEY-----\n" + "A" * 64


def shipped(root, **patterns):
    return sorted(entry.name for entry in read_folder(root, **patterns).files)


def mounted(root, tmp_path):
    """Return the start of a pod's command, with the folder's Secrets laid out as a kubelet would."""
    secrets = secrets_for("job", pack(read_folder(root)))
    parts = write(tmp_path / "parts", {key: b64decode(text) for each in secrets for key, text in each["data"].items()})
    (tmp_path / "work").mkdir()
    return [sys.executable, "-I", "-S", parts / "unpack.py", tmp_path / "work"]


@pytest.mark.parametrize("start", ["", "src"])
def test_the_files_are_those_that_git_does_not_ignore(tmp_path, start):
    names = ["a.py", "a.log", "keep.log", "build/a.py", "build/a.log", "data/x.csv", "data/keep.log", "top", "#a", "!a"]
    write(tmp_path, {f"{parent}{name}": "" for parent in ("", "src/", "src/only/", "src/back/") for name in names})
    rules = {
        ".gitignore": "\ufeff*.log\r\n!keep.log\r\n/top\r\nbuild/\r\ndata/\r\n\\#a\r\n!\r\n[\r\nb\\\r\n",
        "src/.gitignore": "/a.py\n\\!a  \n",
        "src/only/.gitignore": "*\n!*/\n!*.py\n",
        "src/back/.gitignore": "!build/\n",
    }
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    write(tmp_path, rules | {".git/info/exclude": "src/top\n"})
    command = ["git", "-c", "core.excludesFile=", "ls-files", "-z", "--others", "--exclude-standard"]
    listed = subprocess.run(command, cwd=tmp_path / start, capture_output=True, text=True, check=True).stdout
    assert shipped(tmp_path / start) == sorted(listed.split("\0")[:-1])


def test_gitignore_counts_outside_a_repository_and_flags_overrule_it(tmp_path):
    write(tmp_path, {".gitignore": "data/\n", "a.py": "", "b.md": "", "data/big": "", "data/small": ""})
    assert shipped(tmp_path) == [".gitignore", "a.py", "b.md"]
    assert shipped(tmp_path, exclude=["*.md", ".*"], include=["./data/small"]) == ["a.py", "data/small"]
    assert shipped(tmp_path, exclude=["*"], include=["a.py"]) == ["a.py"]
    assert shipped(tmp_path, exclude=["big", ".*", "*.*"], include=["data/"]) == ["data/small"]


def test_a_folder_that_its_repository_ignores_is_still_shipped(tmp_path):
    write(tmp_path, {".git/HEAD": "", ".gitignore": "scratch/\n", "scratch/a.py": ""})
    assert shipped(tmp_path / "scratch") == ["a.py"]


def test_credentials_and_environments_are_left_out_and_named(tmp_path):
    credentials = {".env": "", ".ssh/config": "", "a/ID_RSA": "", "a/key.json": repr(PRIVATE_KEY), "b.pem": PRIVATE_KEY}
    others = {".env.example": "", "ca.pem": "-----BEGIN CERTIFICATE-----", "token.py": ""}
    write(tmp_path, credentials | others | {"env/pyvenv.cfg": "", "__pycache__/a.pyc": "", ".git/HEAD": ""})
    folder = read_folder(tmp_path, include=["*.json", "a/", "*env/notes"])
    assert [entry.name for entry in folder.files] == list(others)
    assert (folder.credentials, folder.environments) == ([".env", ".ssh/", "a/ID_RSA", "a/key.json", "b.pem"], ["env/"])
    assert shipped(tmp_path, include=[".env", "b.pem"]) == sorted([".env", "b.pem", *others])


def test_a_link_does_not_smuggle_a_file_in(tmp_path):
    root = write(tmp_path / "code", {"a.py": ""})
    (root / "up").symlink_to(write(tmp_path / "home", {"private": "secret"}))
    (root / "loop").symlink_to("loop")
    os.mkfifo(root / "pipe")
    folder = read_folder(root)
    assert ([entry.name for entry in folder.files], folder.outward_links) == (["a.py", "loop", "up"], ["up"])


def test_a_pod_finds_the_same_files_and_keeps_its_own_when_it_restarts_in_place(tmp_path):
    files = {name: name.encode(errors="replace") for name in ("-x", "a b\n$(c)", "é/" + "n" * 200, "\udcff", "out")}
    files["weights"] = random.Random(0).randbytes(2_100_000)
    root = write(tmp_path / "code", files | {"run.sh": '#!/bin/sh\necho "$1" >> out; yes | head -1'})
    (root / "run.sh").chmod(0o700)
    (root / "empty").mkdir()
    (root / "inner").symlink_to(root / "é")
    (root / "data").symlink_to("/mnt/data")
    command, work = mounted(root, tmp_path), tmp_path / "work"

    runs = [subprocess.run([*command, "./run.sh", word], capture_output=True, env={"LC_ALL": "C"}) for word in "12"]

    assert [(run.returncode, run.stdout, run.stderr) for run in runs] == [(0, b"y\n", b"")] * 2
    assert {name: (work / name).read_bytes() for name in files} == files | {"out": b"out1\n2\n"}
    assert [str((work / name).readlink()) for name in ("inner", "data")] == ["é", "/mnt/data"]
    assert (work / "empty").is_dir()


def test_ranks_that_start_at_once_all_find_the_whole_folder(tmp_path):
    command = mounted(write(tmp_path / "code", {"a": bytes(20_000_000), "z": "last"}), tmp_path)
    ranks = [subprocess.Popen([*command, "cat", "z"], stdout=subprocess.PIPE) for _ in range(4)]
    assert [rank.communicate()[0] for rank in ranks] == [b"last"] * 4


def test_a_command_that_the_image_lacks_is_named(tmp_path):
    run = subprocess.run([*mounted(write(tmp_path / "code", {"a": ""}), tmp_path), "absent"], capture_output=True)
    assert (run.returncode, run.stderr) == (127, b"shunter: cannot run 'absent': No such file or directory\n")


def test_the_same_files_give_the_same_archive(tmp_path):
    first, second = (write(tmp_path / name, {"a.py": "1"}) for name in "ab")
    os.utime(second / "a.py", (1, 1))
    assert pack(read_folder(first)) == pack(read_folder(second))


def test_a_folder_past_a_limit_is_refused_with_its_largest_files(tmp_path, monkeypatch):
    write(tmp_path, {"model.pt": random.Random(0).randbytes(MAX_ARCHIVE_BYTES), "a.py": "print()"})
    with pytest.raises(
        CommandError, match=r"limit of 8.0 MB, compressed. Its largest files are model.pt \(8.0 MB\), a"
    ):
        pack(read_folder(tmp_path))
    os.truncate(tmp_path / "model.pt", 10**12)
    with pytest.raises(CommandError, match=r"the limit is 200.0 MB uncompressed. .* model.pt \(1.0 TB\)"):
        read_folder(tmp_path)
    monkeypatch.setattr(folder_module, "MAX_FILES", 10)
    with pytest.raises(CommandError, match=r"more than 10 files. Most are in images/ \(9\)"):
        read_folder(write(tmp_path, {f"images/{number}": "" for number in range(50)}))


@pytest.fixture
def code(tmp_path):
    write(tmp_path, {".gitignore": "old.py", "old.py": "", "src/train.py": "", "run.sh": "", "plain.sh": ""})
    (tmp_path / "run.sh").chmod(0o755)
    return read_folder(tmp_path)


@pytest.mark.parametrize(
    ("given", "torchrun", "expected"),
    [
        ("./src/train.py --n 1", True, "torchrun -- src/train.py --n 1"),
        ("src/train.py $local_rank", True, "torchrun -- src/train.py $$local_rank"),
        ("-m src.train $a", False, "python3 -m src.train $a"),
        ("{root}/src/train.py", False, "python3 -- src/train.py"),
        ("/opt/in_image.py", True, "torchrun -- /opt/in_image.py"),
        ("-m src.train", True, "torchrun -m -- src.train"),
        ("run.sh a", True, "./run.sh a"),
        ("accelerate launch src/train.py", True, "accelerate launch src/train.py"),
    ],
)
def test_a_script_gets_its_launcher_and_any_other_command_stays(code, given, torchrun, expected):
    launcher, words = entrypoint(given.format(root=code.root).split(), code, torchrun=torchrun)
    assert [*launcher, *words] == expected.split()


@pytest.mark.parametrize(
    ("given", "error"),
    [
        ("src/trian.py", "has no src/trian.py; did you mean src/train.py"),
        ("old.py", "old.py is ignored, so it would not be shipped; give --include old.py"),
        ("plain.sh", "plain.sh is not executable"),
        ("--nodes", "flags of launch go before the --"),
    ],
)
def test_a_script_that_could_not_start_is_refused(code, given, error):
    with pytest.raises(CommandError, match=error):
        entrypoint([given], code, torchrun=True)


@pytest.mark.parametrize(
    ("command", "stem"),
    [("a/01_Fine_Tune.py", "fine-tune"), ("-m a.b", "a-b"), ("bash go.sh", "go"), ("学习.py", "job")],
)
def test_a_job_is_named_after_its_script(command, stem):
    assert default_name(command.split())[:-6] == stem
