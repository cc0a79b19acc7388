"""TensorFlow's checkpoints: `<prefix>.index` with data shards (V2), or a single file (V1).

Only reading a checkpoint imports TensorFlow. Finding and listing them does not.

mayo's `imgs_seen` gives the epoch. `global_step` gives the step, which only `system.max_steps`
counts. The optimizer's state keeps TensorFlow 1's names, such as `<weight>/Momentum`.
"""

from __future__ import annotations

import glob
import math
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
    DEFLATE_RATIO,
    BadCheckpoint,
    Checkpoint,
    Entry,
    Metadata,
    Progress,
    check_size,
    first_bytes,
    reading,
)
from runner.errors import Origin
from runner.lazy import Array, np, tf, v1

SUFFIX = ".index"
MANIFEST = "checkpoint"
_PART = re.compile(r"\.(index|meta|data-\d{5}-of-\d{5})$")
_TABLE_END = bytes.fromhex("57fb808b247547db")  # The magic number of a LevelDB table.
_EXAMPLES, _STEP, _CONFIG = "imgs_seen", "global_step", "mayo/config"


def index_of(path: Path) -> Path | None:
    """Returns a checkpoint's index file, given its prefix or any of its files, or else None."""
    indices = (f"{path}{SUFFIX}", _PART.sub("", str(path)) + SUFFIX)
    return next((Path(each) for each in indices if os.path.isfile(each)), None)


def is_table(path: Path) -> bool:
    """Tells whether a file is a LevelDB table, as index files and V1 checkpoints are."""
    with reading(path), path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - len(_TABLE_END)))
        return file.read() == _TABLE_END


def newest_in(folder: Path) -> str | None:
    """Returns the name of the newest checkpoint, according to the folder's `checkpoint` file.

    The directory in that file is dropped, because the folder may have moved since. Returns None
    if the file is missing or is not a manifest.
    """
    from google.protobuf import descriptor_pb2, proto_builder, text_format

    # One field of TensorFlow's CheckpointState. Importing that class would import TensorFlow.
    fields = {"model_checkpoint_path": descriptor_pb2.FieldDescriptorProto.TYPE_BYTES}
    state = proto_builder.MakeSimpleProtoClass(fields)()
    try:
        text = first_bytes(folder / MANIFEST, 1 << 24).decode()
        text_format.Merge(text, state, allow_unknown_field=True)
    except (BadCheckpoint, UnicodeError, text_format.ParseError):
        return None
    return re.split(r"[/\\]", os.fsdecode(state.model_checkpoint_path))[-1] or None


def read(path: Path) -> Checkpoint:
    """Opens a checkpoint, given its index file (V2) or its only file (V1)."""
    prefix = path.with_suffix("") if path.suffix == SUFFIX else path
    first_bytes(path)
    files = [path] if prefix == path else [path, *_shards(prefix)]
    with _reading(prefix):
        reader = _reader(prefix, files)
        shapes = reader.get_variable_to_shape_map()
        entries = {
            name: Entry(tuple(shapes[name]), np.dtype(dtype.as_numpy_dtype).name)
            for name, dtype in sorted(reader.get_variable_to_dtype_map().items())
            if dtype.is_numpy_compatible  # Skips what is not an array, such as iterator state.
        }
        declared = sum(math.prod(x.shape) * np.dtype(x.dtype).itemsize for x in entries.values())
        room = sum(each.stat().st_size for each in files)
        check_size(prefix, declared, room * (DEFLATE_RATIO if prefix == path else 1))  # V1 shrinks.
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
    """Returns the data files. Raises BadCheckpoint if one is missing or is a Git LFS pointer."""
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
    # TensorFlow treats the path as a glob pattern and offers no escaping, so it is given links
    # with plain names instead.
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
