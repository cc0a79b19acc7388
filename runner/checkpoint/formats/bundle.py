"""TensorFlow's checkpoints: a `<prefix>.index` with its data shards, or one file of the first kind.

Finding them needs no TensorFlow; reading them does.
"""

from __future__ import annotations

import glob
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from runner.checkpoint.stored import (
    BadCheckpoint,
    Checkpoint,
    Entry,
    Metadata,
    Progress,
    first_bytes,
    reading,
)
from runner.errors import Origin
from runner.lazy import Array, np, tf, v1

SUFFIX = ".index"
MANIFEST = "checkpoint"
_PART = re.compile(r"\.(index|meta|data-\d{5}-of-\d{5})$")
_NEWEST = re.compile(rb'^model_checkpoint_path:\s*"(.*)"', re.MULTILINE)
_TABLE_END = bytes.fromhex("57fb808b247547db")  # The magic number of a LevelDB table.
_EXAMPLES, _STEP, _CONFIG = "imgs_seen", "global_step", "mayo/config"


def index_of(path: Path) -> Path | None:
    """Returns the index of the checkpoint that `path` is the prefix of, or one file of."""
    indices = (f"{path}{SUFFIX}", _PART.sub("", str(path)) + SUFFIX)
    return next((Path(each) for each in indices if os.path.isfile(each)), None)


def is_table(path: Path) -> bool:
    """Tells whether a file ends as an index does, and as a checkpoint in a single file does."""
    with reading(path), path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - len(_TABLE_END)))
        return file.read() == _TABLE_END


def newest_in(folder: Path) -> str | None:
    """Returns the name that the folder's manifest gives as the newest, if it has a manifest.

    The rest of that path is dropped: it says where the folder was when it was written.
    """
    try:
        match = _NEWEST.search(first_bytes(folder / MANIFEST, 1 << 16))
        path = match and match[1].decode("unicode_escape").encode("latin-1")
    except (BadCheckpoint, UnicodeError):
        return None
    return re.split(r"[/\\]", os.fsdecode(path))[-1] if path else None


def read(path: Path) -> Checkpoint:
    """Opens a checkpoint by its index, or by its only file."""
    prefix = path.with_suffix("") if path.suffix == SUFFIX else path
    first_bytes(path)
    files = [path] if prefix == path else [path, *_shards(prefix)]
    with _reading(prefix):
        reader = _reader(prefix, files)
        shapes = reader.get_variable_to_shape_map()
        entries = {
            name: Entry(tuple(shapes[name]), np.dtype(dtype.as_numpy_dtype).name)
            for name, dtype in sorted(reader.get_variable_to_dtype_map().items())
            if dtype.is_numpy_compatible  # An iterator's state, for one, is no array.
        }
        kept = {
            name: np.asarray(reader.get_tensor(name)).item()
            for name in (_EXAMPLES, _STEP, _CONFIG)
            if entries.pop(name, None)
        }
        progress = Progress(int(kept.get(_STEP, 0)), int(kept.get(_EXAMPLES, 0)))
        config = str(kept.get(_CONFIG, b""), "utf-8", "replace")

    def read_array(name: str) -> Array:
        with _reading(prefix):
            return np.asarray(reader.get_tensor(name), entries[name].dtype)

    return Checkpoint(prefix, entries, read_array, Metadata(progress, config=config))


def _reading(prefix: Path) -> AbstractContextManager[None]:
    # TensorFlow raises IndexError for a shard that is cut short.
    return reading(prefix, tf.errors.OpError, IndexError)


def _shards(prefix: Path) -> list[Path]:
    """Returns the data files, or names the first that is missing or stands for another."""
    found = prefix.parent.glob(f"{glob.escape(prefix.name)}.data-?????-of-{'[0-9]' * 5}")
    count = min((int(path.name[-5:]) for path in found), default=1)
    shards = [Path(f"{prefix}.data-{index:05}-of-{count:05}") for index in range(count)]
    for shard in shards:
        if not shard.is_file():
            raise BadCheckpoint(
                f"is missing, and holds the values for {prefix.name}{SUFFIX}. Copy it too.",
                Origin(str(shard)),
            )
        first_bytes(shard)
    return shards


def _reader(prefix: Path, files: Sequence[Path]) -> Any:
    # An absolute path has no URL scheme, so TensorFlow stays on the local file system.
    local = str(prefix.parent.resolve() / prefix.name)
    if not re.search(r"[*?[\\]", local):
        return v1.train.NewCheckpointReader(local)
    # TensorFlow takes the name as a pattern, with no way to escape it, so it is shown links.
    folder = Path(tempfile.mkdtemp())
    try:
        for file in files:
            (folder / file.name.replace(prefix.name, "link", 1)).symlink_to(file.absolute())
        reader = v1.train.NewCheckpointReader(str(folder / "link"))
    except BaseException:
        shutil.rmtree(folder)
        raise
    weakref.finalize(reader, shutil.rmtree, folder, ignore_errors=True)
    return reader
