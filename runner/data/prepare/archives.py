"""Unpacking tar and zip archives that hold only files and folders."""

from __future__ import annotations

import os
import stat
import zlib
from pathlib import Path, PureWindowsPath

from runner.atomic import scratch, staged
from runner.errors import Origin, UserError, brief


def inner_parts(name: str) -> tuple[str, ...] | None:
    """Splits a relative path into its parts. Returns None if it is absolute or contains `..`."""
    path = PureWindowsPath(name)  # This understands both kinds of slash, and drive letters.
    return None if path.anchor or ".." in path.parts or "\0" in name else path.parts


def unpack(archive: Path, folder: Path, origin: Origin) -> None:
    """Unpacks `archive` as the new `folder`. Errors name the archive by `origin`.

    If the archive holds just one folder, with the name of `folder`, that level is left out.

    Raises:
        UserError: The archive is damaged, unsafe or empty. Nothing is left on the disk.
    """
    with scratch(folder) as temporary, staged(folder) as draft:
        content = temporary / "content"
        _extract(archive, content, origin)
        if not any(path.is_file() for path in content.rglob("*")):
            raise UserError("the archive holds no files. Check its address.", origin)
        top = content / folder.name
        is_wrapped = top.is_dir() and os.listdir(content) == [folder.name]
        (top if is_wrapped else content).rename(draft)


def _extract(archive: Path, folder: Path, origin: Origin) -> None:
    import gzip
    import lzma
    import tarfile
    import zipfile

    damage = tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, lzma.LZMAError, zlib.error
    try:
        # Tar is tried first, because a tar whose last member is a zip file also opens as a zip.
        if tarfile.is_tarfile(archive):
            with tarfile.open(archive) as tar:
                for member in tar:
                    _check(member.name, origin, is_special=not (member.isfile() or member.isdir()))
                tar.extractall(folder, filter="data")
        else:
            with zipfile.ZipFile(archive) as zipped:
                for entry in zipped.infolist():
                    _check(
                        entry.filename, origin, is_special=stat.S_ISLNK(entry.external_attr >> 16)
                    )
                    entry.filename = entry.filename.replace("\\", "/")  # From some Windows tools.
                zipped.extractall(folder, zipped.infolist())
    except (*damage, EOFError, RuntimeError) as error:  # An encrypted zip raises RuntimeError.
        raise UserError(
            f"is no tar or zip archive that can be unpacked ({error}). Check its address, or set "
            "'unpack' to false to keep it as it is.",
            origin,
        ) from None


def _check(name: str, origin: Origin, *, is_special: bool) -> None:
    # docs/data.md promises to refuse these members. On their own, tarfile's filter
    # allows links within the folder, and both libraries silently rename absolute paths.
    if is_special or inner_parts(name) is None:
        cause = "is a link or a device" if is_special else "would land outside its folder"
        raise UserError(
            f"the archive's member {brief(name)} {cause}, so nothing was unpacked. If you trust "
            "the archive, unpack it yourself.",
            origin,
        )
