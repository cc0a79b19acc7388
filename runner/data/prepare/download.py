"""The entries of `dataset.download`: files that are fetched over HTTP and verified by checksum.

A file or folder appears only when it is complete and its checksum is right, and an interrupted
download starts over. `http_proxy`, `https_proxy` and `~/.netrc` apply. HTTPS servers are checked
against certifi's certificates, or those of the file that `REQUESTS_CA_BUNDLE` names.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import IO, Any, ClassVar

from runner import outputs
from runner.atomic import is_taken, scratch
from runner.config.audit import Extras
from runner.config.settings import Settings, setting
from runner.config.types import Positive
from runner.data.prepare.archives import inner_parts, unpack
from runner.errors import Origin, RunError, UserError, brief, redacted

_ALGORITHMS = {32: "md5", 40: "sha1", 64: "sha256", 128: "sha512"}
"""Hash algorithms, by the number of hex digits in their checksums."""

Watch = Callable[[int | None], AbstractContextManager[Any]]
"""Opens a progress meter, which has `advance(bytes)`, for a size in bytes or None if unknown."""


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
        """Returns the path that this download has under the dataset folder `folder`."""
        return Path(os.path.expanduser(folder), *inner_parts(self.to) or ())

    def find(self, folders: Sequence[str]) -> Path | None:
        """Returns the first existing copy under `folders`, ignoring empty files and folders."""
        paths = (self.path_in(folder) for folder in folders)
        is_there = is_taken if self.unpack else _has_bytes
        return next(filter(is_there, paths), None)

    def differs_from(self, path: Path) -> bool:
        """Tells whether the checksum of the file at `path` differs from the configured one."""
        try:
            return self._digest_of(path) != self._digest
        except OSError as error:
            raise UserError(f"cannot be read: {error.strerror}.", Origin(str(path))) from None

    def fetch(self, folder: str, watch: Watch) -> Path:
        """Downloads the file or archive into `folder`, and returns the path of the result.

        The result appears at that path only once it is complete and its checksum is right.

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
            with outputs.replacing(path) as temporary:
                self._save(temporary, watch)
        return path

    @property
    def _digest(self) -> str:
        return self.checksum.lower().rpartition(":")[2]

    def _digest_of(self, path: Path) -> str:
        import pooch

        return pooch.file_hash(str(path), _ALGORITHMS[len(self._digest)])

    def _save(self, path: Path, watch: Watch) -> None:
        """Downloads the URL to `path`, and verifies its checksum."""
        import pooch
        import requests

        # Not `pooch.retrieve`, which logs to stderr and makes files that only their owner can read.
        with path.open("wb") as file, _Progress(file, watch) as progress:
            download = pooch.HTTPDownloader(
                progressbar=progress,
                chunk_size=1 << 16,
                timeout=self.timeout,
                # The checksum is of the file as published, so a .gz file must stay compressed.
                headers={"Accept-Encoding": "identity"},
                hooks={
                    "response": lambda reply, **_: reply.raw.headers.discard("Content-Encoding")
                },
            )
            try:
                download(self.url, file, None)
            except (requests.RequestException, ValueError) as error:
                raise self._failure(error) from error
        if (digest := self._digest_of(path)) != self._digest:
            raise UserError(
                f"{self.url} has the checksum {digest}, not {self._digest}, so it was discarded. "
                "Try again; if the file has changed and you trust it, correct 'checksum'.",
                self.origin("checksum"),
            )

    def _failure(self, error: Exception) -> UserError | RunError:
        """Returns a UserError if the address is to blame, and a RunError if the connection is."""
        from requests.exceptions import InvalidSchema

        cause: BaseException = error
        while cause.__context__:  # The first exception has the plainest message.
            cause = cause.__context__
        silence = f"the server was silent for {self.timeout:g} seconds"
        text = silence if isinstance(cause, TimeoutError) else cause
        message = redacted(f"cannot download {self.url}: {text}.")
        reply = getattr(error, "response", None)
        # InvalidSchema means that the server redirected to something other than http or https.
        is_malformed = isinstance(error, ValueError) and not isinstance(error, InvalidSchema)
        if is_malformed or (reply is not None and reply.status_code < 500):
            return UserError(f"{message} Check the address.", self.origin("url"))
        return RunError(f"{message} Check the connection, and try again.")


class _Progress(ExitStack):
    """The progress bar that pooch drives. It shows the size of `file` on a meter from `watch`."""

    total = 0  # pooch sets this before the first update.

    def __init__(self, file: IO[bytes], watch: Watch) -> None:
        super().__init__()
        self._file, self._watch, self._shown = file, watch, 0
        self._meter: Any = None

    def update(self, estimate: int) -> None:
        self._meter = self._meter or self.enter_context(self._watch(self.total or None))
        self._meter.advance(self._file.tell() - self._shown)
        self._shown = self._file.tell()

    def reset(self) -> None:
        """Does nothing. pooch calls it to correct its estimates, which `update` does not use."""


def _has_bytes(path: Path) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) > 0
