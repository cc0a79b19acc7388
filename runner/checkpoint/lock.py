"""The lock that keeps a second writer out of a run folder.

It is an `flock` on an open file, so the kernel releases it even if the process is killed.
"""

from __future__ import annotations

import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from runner.errors import Origin, UserError

log = logging.getLogger(__name__)

_NAME = ".lock"


@contextmanager
def held(folder: Path, *, waits: bool = False) -> Iterator[None]:
    """Holds the lock of `folder`, creating the folder if need be.

    Raises:
        UserError: Another writer has the lock and `waits` is false, or the folder is unwritable.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file = (folder / _NAME).open("a+b", buffering=0)
    except OSError as error:
        raise unwritable(folder, error) from None
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB))
        except BlockingIOError:
            file.seek(0)
            raise UserError(
                f"is locked: {file.read(200).decode(errors='replace') or 'another process'} is "
                "training in it. Let that finish, or set system.search_path.checkpoint.",
                Origin(str(folder)),
            ) from None
        except OSError as error:
            log.warning("%s cannot be locked (%s). Run one trainer in it.", folder, error.strerror)
        try:
            file.truncate(0)
            file.write(f"process {os.getpid()} on {os.uname().nodename}".encode())
        except OSError as error:
            raise unwritable(folder, error) from None
        yield


def check_free(folder: Path) -> None:
    """Raises a UserError if another writer has the lock. It creates no file or folder."""
    if os.path.exists(folder / _NAME):
        with held(folder):
            pass


def unwritable(folder: Path, error: OSError) -> UserError:
    """Returns the error for a run folder that cannot take a checkpoint."""
    return UserError(
        f"cannot take checkpoints: {error.strerror}. Check its free space and permissions, or set "
        "system.search_path.checkpoint.",
        Origin(str(folder)),
    )
