"""Unpacks a zip or tar file. It creates only regular files, and only inside the given folder."""

import shutil
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from fsl_jax.data.formats import reading_errors
from fsl_jax.errors import InputError

Member = tuple[str, int, IO[bytes]]  # The name, size and content of a file in an archive.


def unpack(archive: Path, folder: Path) -> None:
    with reading_errors(archive, "zip or tar archive"):
        with archive.open("rb") as file:
            members = _zip_members if file.read(4) == b"PK\x03\x04" else _tar_members
        for name, size, content in members(archive):
            path = PurePosixPath(name.replace("\\", "/"))
            if path.is_absolute() or ".." in path.parts:
                raise InputError(f"{archive} would write outside its folder, to {name}.")
            target = folder / path
            target.parent.mkdir(parents=True, exist_ok=True)
            if size > shutil.disk_usage(folder).free:
                raise InputError(
                    f"there is no room to unpack {archive} in {folder.parent}. "
                    "Unpack it elsewhere, and give that folder."
                )
            with content, target.open("wb") as file:
                shutil.copyfileobj(content, file)


def _zip_members(archive: Path) -> Iterator[Member]:
    with zipfile.ZipFile(archive) as packed:
        for member in packed.infolist():
            if not member.is_dir():
                try:
                    yield member.filename, member.file_size, packed.open(member)
                except RuntimeError as error:  # It has a password, or a rare compression.
                    raise InputError(f"unpack {archive} yourself, and give the folder.") from error


def _tar_members(archive: Path) -> Iterator[Member]:
    with tarfile.open(archive) as packed:
        for member in packed:
            if member.isfile() and (content := packed.extractfile(member)):
                yield member.name, member.size, content
        # tarfile does not notice an archive that is cut off between two members, and it stops
        # before gzip's checksum. So we look for the end marker, and read on to the end.
        packed.fileobj.seek(packed.offset)
        if packed.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError
        while packed.fileobj.read(2**20):
            pass
