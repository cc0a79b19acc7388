"""Unpacking tar and zip archives, whose members may be nothing but files and folders."""

from __future__ import annotations

import shutil
import stat
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any, Literal, NamedTuple

from runner.atomic import staged
from runner.errors import Origin, RunError, UserError, brief


class _Member(NamedTuple):
    name: str
    kind: Literal["file", "folder", "other"]
    size: int
    open: Callable[[], Any]


def inner_parts(name: str) -> tuple[str, ...] | None:
    """Returns the parts of a path, or None if on some system it could leave its folder."""
    path = PureWindowsPath(name)  # It knows both kinds of slash, and drives.
    return None if path.anchor or ".." in path.parts or "\0" in name else path.parts


def unpack(archive: Path, folder: Path, origin: Origin) -> None:
    """Makes `folder` from `archive`. A single top folder of the same name is not repeated.

    Raises:
        UserError: The archive is damaged or unsafe. Nothing of it is left then.
    """
    with staged(folder) as content, _members(archive, origin) as members:
        content.mkdir()
        places = [_place(member, origin) for member in members]
        files = [(m, parts) for m, parts in zip(members, places, strict=True) if m.kind == "file"]
        if not files:
            raise UserError("the archive holds no files. Check its address.", origin)
        size, free = sum(member.size for member, _ in files), shutil.disk_usage(content).free
        if size > free:
            raise RunError(
                f"{origin} unpacks to {size:,} bytes, and {folder.parent} has {free:,} free. "
                "Make room, or set system.search_path.dataset."
            )
        is_wrapped = all(len(parts) > 1 and parts[0] == folder.name for _, parts in files)
        for member, parts in files:
            path = content.joinpath(*parts[is_wrapped:])
            path.parent.mkdir(parents=True, exist_ok=True)
            with member.open() as packed, path.open("wb") as file:
                shutil.copyfileobj(packed, file)


def _place(member: _Member, origin: Origin) -> tuple[str, ...]:
    parts = inner_parts(member.name)
    if parts is not None and member.kind != "other":
        return parts
    cause = "would land outside its folder" if parts is None else "is a link or a device"
    raise UserError(
        f"the archive's member {brief(member.name)} {cause}, so nothing was unpacked. If you "
        "trust the archive, unpack it yourself.",
        origin,
    )


@contextmanager
def _members(archive: Path, origin: Origin) -> Iterator[list[_Member]]:
    import gzip
    import lzma
    import tarfile
    import zipfile

    damage = tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, lzma.LZMAError, zlib.error
    try:
        # Tar comes first, since one that ends in a zip file would pass for that.
        if tarfile.is_tarfile(archive):
            with tarfile.open(archive) as tar:
                yield [
                    _Member(m.name, _tar_kind(m), m.size, partial(tar.extractfile, m)) for m in tar
                ]
        else:
            with zipfile.ZipFile(archive) as zipped:
                yield [
                    _Member(m.filename, _zip_kind(m), m.file_size, partial(zipped.open, m))
                    for m in zipped.infolist()
                ]
    except (*damage, EOFError, RuntimeError) as error:  # The last is zip's, for a password.
        raise UserError(
            f"is no tar or zip archive that can be unpacked ({error}). Check its address, or set "
            "'unpack' to false to keep it as it is.",
            origin,
        ) from None


def _tar_kind(member: Any) -> Literal["file", "folder", "other"]:
    return "file" if member.isfile() else "folder" if member.isdir() else "other"


def _zip_kind(member: Any) -> Literal["file", "folder", "other"]:
    if stat.S_ISLNK(member.external_attr >> 16):
        return "other"
    return "folder" if member.is_dir() else "file"
