"""Make the images that the nodes need, without a registry."""

import hashlib
import io
import json
import os
import platform
import shutil
import ssl
import tarfile
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from shunter.sandbox.programs import cache_folder
from tests.support.node.host import CHECKOUT, fingerprint, locked, run

# The name of the operator's default init image. The content is Debian's static busybox.
BUSYBOX_IMAGE = "docker.io/library/busybox:1.37.0"
PAUSE_IMAGE = "localhost/pause:1"
# Only links into /usr, which a pod mounts from the host.
HOST_IMAGE = "localhost/host:1"
# Built once per machine: change the tag when the content changes.
BASE_IMAGE = "localhost/debian-python:12-1"

_PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_USERS = {
    "etc/passwd": "root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/tmp:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
    "etc/group": "root:x:0:\nuser:x:1000:\nnogroup:x:65534:\n",
}
_UNUSED_IMAGES_LAST_SECONDS = 900


@dataclass(frozen=True)
class Image:
    name: str
    archive: Path


def small_image(name, files=None, links=None, entrypoint=None):
    """Make an image with /tmp, users and `files` (path to text, bytes or a file of the host), all executable."""
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as tar:
        _add(tar, "tmp", type=tarfile.DIRTYPE, mode=0o1777)
        _add(tar, "root", type=tarfile.DIRTYPE, mode=0o755)
        for path, content in (_USERS | (files or {})).items():
            data = content.read_bytes() if isinstance(content, Path) else content
            _add(tar, path, data.encode() if isinstance(data, str) else data, mode=0o755)
        for path, target in (links or {}).items():
            _add(tar, path, type=tarfile.SYMTYPE, linkname=target)
    return _write_archive(name, layer.getvalue(), entrypoint)


def busybox_image(name=BUSYBOX_IMAGE, files=None, entrypoint=None):
    """Make an image with a shell and its usual commands, plus `files`."""
    busybox = Path(shutil.which("busybox"))
    links = {f"bin/{applet}": "busybox" for applet in run(busybox, "--list").split() if applet != "busybox"}
    return small_image(name, {"bin/busybox": busybox} | (files or {}), links, entrypoint)


def standard_images():
    return [
        busybox_image(),
        busybox_image(PAUSE_IMAGE, entrypoint=["sleep", "infinity"]),
        small_image(HOST_IMAGE, links={folder: f"usr/{folder}" for folder in ("bin", "sbin", "lib", "lib64")}),
    ]


def operator_image():
    """Build the project's Dockerfile. The tag is a digest of the source, so that a change rolls the Deployment."""
    with locked("buildah"), tempfile.TemporaryDirectory() as scratch:
        tag = _copy_context(Path(scratch, "context"))
        image = Image(f"localhost/shunter:{tag}", _images_folder() / f"shunter-{tag}.tar")
        if not image.archive.exists():
            _ensure_base_image(Path(scratch))
            _build(image, Path(scratch))
        image.archive.touch()
        for archive in _images_folder().glob("shunter-*.tar"):
            if time.time() - archive.stat().st_mtime > _UNUSED_IMAGES_LAST_SECONDS:
                archive.unlink()
    return image


def _copy_context(context):
    """Copy what .dockerignore admits, and return its digest. Given the checkout, buildah would walk all of .venv."""
    admitted = [line[1:] for line in (CHECKOUT / ".dockerignore").read_text().splitlines() if line.startswith("!")]
    for name in ("Dockerfile", ".dockerignore", *admitted):
        source, copy = CHECKOUT / name, context / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, copy, ignore=shutil.ignore_patterns("__pycache__"))
        elif source.exists():
            shutil.copy2(source, copy)
    files = sorted(path for path in context.rglob("*") if path.is_file())
    return fingerprint([(str(path.relative_to(context)), path.read_bytes()) for path in files])


def _ensure_base_image(scratch):
    if BASE_IMAGE in _buildah("images", "--format", "{{.Name}}:{{.Tag}}").split():
        return
    run(
        "mmdebstrap",
        "--variant=essential",
        "--include=python3,python3-venv,ca-certificates,libstdc++6",
        "--dpkgopt=force-unsafe-io",
        *(f"--dpkgopt=path-exclude=/usr/share/{folder}/*" for folder in ("doc", "locale")),
        "bookworm",
        scratch / "root.tar",
    )
    base = _write_archive(BASE_IMAGE, (scratch / "root.tar").read_bytes())
    _buildah("pull", f"docker-archive:{base.archive}")
    base.archive.unlink()


def _build(image, scratch):
    options = [f"--build-arg=BASE_IMAGE={BASE_IMAGE}", f"--secret=id=pip.conf,src={scratch / 'pip.conf'}"]
    # pip in the build should reach and trust the index that pip on this machine does.
    settings = ["[global]"]
    if index := os.environ.get("PIP_INDEX_URL"):
        settings.append(f"index-url = {index}")
    if authorities := os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile:
        options.append(f"--volume={authorities}:/run/pip-ca.crt:ro")
        settings.append("cert = /run/pip-ca.crt")
    (scratch / "pip.conf").write_text("\n".join(settings))
    _buildah(
        "bud",
        "--layers",
        "--isolation=chroot",
        "--pull-never",
        "--tag=localhost/shunter",
        *options,
        scratch / "context",
    )
    partial = image.archive.with_suffix(".partial")
    partial.unlink(missing_ok=True)
    _buildah("push", "localhost/shunter", f"docker-archive:{partial}:{image.name}")
    partial.rename(image.archive)


def _buildah(*arguments):
    store = cache_folder() / "buildah"
    storage = ["--root", store / "root", "--runroot", store / "run", "--storage-driver", "overlay"]
    # Its mounts end with it, however it ends.
    return run("unshare", "--mount", "buildah", *storage, *arguments)


def _write_archive(name, layer, entrypoint=None):
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": {"Env": [_PATH], "Entrypoint": entrypoint},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
        "history": [{"created_by": name}],
    }
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
    archive = _images_folder() / f"{fingerprint(name, config)}.tar"
    partial = archive.with_suffix(f".{os.getpid()}")
    with tarfile.open(partial, "w") as tar:
        _add(tar, "layer.tar", layer)
        _add(tar, "config.json", json.dumps(config).encode())
        _add(tar, "manifest.json", json.dumps(manifest).encode())
    partial.rename(archive)
    return Image(name, archive)


def _add(tar, path, data=b"", **attributes):
    entry = tarfile.TarInfo(path.lstrip("/"))
    entry.size = len(data)
    for attribute, value in attributes.items():
        setattr(entry, attribute, value)
    tar.addfile(entry, io.BytesIO(data))


def _images_folder():
    folder = cache_folder() / "images"
    folder.mkdir(parents=True, exist_ok=True)
    return folder
