"""`dataset.download`: files fetched over HTTP, which appear only once their checksum is right."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from runner import atomic
from runner.atomic import is_taken, scratch
from runner.config.audit import Extras
from runner.config.settings import Settings, setting
from runner.config.types import Positive
from runner.data.prepare.archives import inner_parts, unpack
from runner.errors import Origin, RunError, UserError, brief

_ALGORITHMS = {32: "md5", 40: "sha1", 64: "sha256", 128: "sha512"}
"""By the number of hex digits that they give."""
_CHUNK = 1 << 18

Watch = Callable[[int | None], AbstractContextManager[Any]]
"""Given the bytes to come, if they are known, it yields something with `advance(bytes)`."""


class Download(Settings):
    """One file or archive of a dataset."""

    extras: ClassVar[Extras] = "refuse"

    url: str = setting(..., "An http or https address.")
    checksum: str = setting(..., "The file's MD5, SHA-1, SHA-256 or SHA-512, in hex.")
    to: str = setting(..., "Its path under the first of system.search_path.dataset.")
    unpack: bool = setting(False, "It is a tar or zip archive, and `to` is the folder to fill.")
    timeout: Positive = setting(30, "The seconds to wait for a silent server.", le=86_400)

    def check_together(self) -> None:
        if not re.fullmatch(r"(?i:https?)://(?!/)[!-~]+", self.url):
            raise ValueError(
                f"'url' cannot be {brief(self.url)}: it should start with http:// or https://, "
                "with any spaces and letters beyond ASCII percent-encoded."
            )
        prefix = self.checksum.lower().rpartition(":")[0]
        algorithm = _ALGORITHMS.get(len(self._digest))
        if not (
            algorithm and prefix in ("", algorithm) and re.fullmatch("[0-9a-f]+", self._digest)
        ):
            raise ValueError(
                f"'checksum' cannot be {brief(self.checksum)}: it should be what md5sum, sha1sum, "
                "sha256sum or sha512sum prints for the file."
            )
        if not inner_parts(self.to):
            raise ValueError(
                f"'to' cannot be {brief(self.to)}: it should be a relative path with no '..'. To "
                "download to another place, set system.search_path.dataset."
            )

    def path_in(self, folder: str) -> Path:
        """Returns where this goes under `folder`."""
        return Path(os.path.expanduser(folder), *inner_parts(self.to) or ())

    def find(self, folders: Sequence[str]) -> Path | None:
        """Returns the first copy under any of `folders`. An empty file or folder is none."""
        paths = (self.path_in(folder) for folder in folders)
        is_there = is_taken if self.unpack else _has_bytes
        return next(filter(is_there, paths), None)

    def differs_from(self, path: Path) -> bool:
        """Tells whether the file at `path` has another checksum."""
        digest = self._hash()
        try:
            with path.open("rb") as file:
                while chunk := file.read(_CHUNK):
                    digest.update(chunk)
        except OSError as error:
            raise UserError(f"cannot be read: {error.strerror}.", Origin(str(path))) from None
        return digest.hexdigest() != self._digest

    def fetch(self, folder: str, watch: Watch) -> Path:
        """Downloads this into `folder`, and returns its path.

        Raises:
            UserError: The address, the checksum or the archive is wrong.
            RunError: The connection or the disk failed.
        """
        path = self.path_in(folder)
        root = os.path.realpath(os.path.expanduser(folder))
        if not Path(os.path.realpath(path)).is_relative_to(root):
            raise UserError(
                f"a link leads {path} out of {folder}, and nothing is downloaded outside that "
                "folder. Set system.search_path.dataset to the real place.",
                self.origin("to"),
            )
        if self.unpack:
            with scratch(path) as temporary:
                self._save(temporary / "archive", watch)
                unpack(temporary / "archive", path, Origin(self.url))
        else:
            with atomic.replacing(path) as temporary:
                self._save(temporary, watch)
        return path

    @property
    def _digest(self) -> str:
        return self.checksum.lower().rpartition(":")[2]

    def _hash(self) -> Any:
        import hashlib

        return hashlib.new(_ALGORITHMS[len(self._digest)], usedforsecurity=False)

    def _save(self, path: Path, watch: Watch) -> None:
        digest = self._hash()
        with self._explained():
            response = _opener().open(self.url, timeout=self.timeout)
        with response, path.open("wb") as file, watch(response.length) as shown:
            for chunk in self._chunks(response):
                file.write(chunk)
                digest.update(chunk)
                shown.advance(len(chunk))
        if digest.hexdigest() != self._digest:
            raise UserError(
                f"{self.url} has the checksum {digest.hexdigest()}, not {self._digest}, so it "
                "was discarded. Try again; if the file has changed and you trust it, correct "
                "'checksum'.",
                self.origin("checksum"),
            )

    def _chunks(self, response: Any) -> Iterator[bytes]:
        with self._explained():
            yield from iter(partial(response.read1, _CHUNK), b"")
            if response.length:
                raise ConnectionError(f"the connection closed {response.length:,} bytes early")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Words the network's failures, which would otherwise pass for the disk's."""
        from http.client import HTTPException, InvalidURL
        from urllib.error import HTTPError

        try:
            yield
        except (OSError, HTTPException, ValueError) as error:
            is_answer = isinstance(error, HTTPError)
            cause = error if is_answer else getattr(error, "reason", error)
            if isinstance(cause, TimeoutError):
                cause = f"the server was silent for {self.timeout:g} seconds"
            message = f"cannot download {self.url}: {cause}."
            is_refused = is_answer and getattr(error, "code", 0) < 500
            if is_refused or isinstance(error, InvalidURL | ValueError):
                raise UserError(f"{message} Check the address.", self.origin("url")) from None
            raise RunError(f"{message} Check the connection, and try again.") from error


def _has_bytes(path: Path) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) > 0


def _opener() -> Any:
    """Returns an opener of HTTP and HTTPS alone, so that no redirect can lead to anything else."""
    from urllib import request

    opener = request.OpenerDirector()
    for handler in (
        request.ProxyHandler({k: v for k, v in request.getproxies().items() if "http" in k}),
        request.HTTPHandler(),
        request.HTTPSHandler(),
        request.HTTPRedirectHandler(),
        request.HTTPDefaultErrorHandler(),
        request.HTTPErrorProcessor(),
        request.UnknownHandler(),
    ):
        opener.add_handler(handler)
    return opener
