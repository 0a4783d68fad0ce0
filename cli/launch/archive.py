"""The folder as a compressed archive, cut into Secrets."""

import gzip
import stat
import tarfile
from base64 import b64encode
from collections.abc import Iterator
from hashlib import sha256
from importlib.resources import files
from io import BytesIO
from typing import Any

from rich.filesize import decimal

from shunter.cli.jobs.shipped_folders import FOLDER_LABEL
from shunter.cli.launch.folder import Entry, Folder
from shunter.cli.unpacking import UNPACKER
from shunter.controller.api.values import JsonObject
from shunter.informers.resources import SECRETS

# A Secret holds 1 MiB, so this leaves the first one room for the unpacking script.
PART_BYTES = 1_000_000
MAX_ARCHIVE_BYTES = 8 * PART_BYTES


class _TooLargeError(Exception):
    pass


class _BoundedBuffer(BytesIO):
    """Ends the compression at the limit, however much of the folder is left."""

    def write(self, data: Any, /) -> int:
        written = super().write(data)
        if self.tell() > MAX_ARCHIVE_BYTES:
            raise _TooLargeError
        return written


def pack(folder: Folder) -> bytes:
    """The archive holds no times and no owners, so the same files always give the same bytes."""
    buffer = _BoundedBuffer()
    try:
        with (
            gzip.GzipFile(fileobj=buffer, mode="wb", compresslevel=6, mtime=0) as compressed,
            tarfile.open(fileobj=compressed, mode="w|") as archive,
        ):
            for entry in folder.entries:
                _add(archive, folder, entry)
    except _TooLargeError:
        raise folder.too_large(f"is past the limit of {decimal(MAX_ARCHIVE_BYTES)}, compressed") from None
    return buffer.getvalue()


def _add(archive: tarfile.TarFile, folder: Folder, entry: Entry) -> None:
    member = tarfile.TarInfo(entry.name)
    member.mode = 0o755 if entry.mode & stat.S_IXUSR else 0o644
    if stat.S_ISREG(entry.mode):
        content = (folder.root / entry.name).read_bytes()
        member.size = len(content)
        archive.addfile(member, BytesIO(content))
    else:
        member.type, member.linkname = tarfile.SYMTYPE if entry.link else tarfile.DIRTYPE, entry.link
        archive.addfile(member)


def secrets_for(job_name: str, archive: bytes) -> Iterator[JsonObject]:
    """Their names follow from their content, since a kubelet never reads an immutable Secret a second time."""
    unpacker = files(__package__).joinpath(UNPACKER).read_bytes()
    digest = sha256(unpacker + archive).hexdigest()[:10]
    for number, start in enumerate(range(0, len(archive), PART_BYTES)):
        data = {f"part-{number}": archive[start : start + PART_BYTES]} | ({} if number else {UNPACKER: unpacker})
        yield {
            "apiVersion": SECRETS.api_version,
            "kind": SECRETS.kind,
            "metadata": {"name": f"{job_name}-folder-{digest}-{number}", "labels": {FOLDER_LABEL: job_name}},
            "immutable": True,
            "data": {key: b64encode(content).decode() for key, content in data.items()},
        }
