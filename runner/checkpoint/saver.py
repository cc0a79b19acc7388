"""Saver: moves the variables of any graph between a Session and an HDF5 file."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from runner.checkpoint import formats, hdf5
from runner.checkpoint.stored import Checkpoint, Entry, Progress, Record
from runner.errors import Origin, UserError, listing
from runner.lazy import Array, np, tf, v1

CHUNK_BYTES = 64 << 20


class Saver:
    """Saves and restores variables. It adds no ops, so the graph may be finalized.

    Args:
        var_list: The variables, or a mapping from the names to store them under. By default,
            all the global variables of the default graph.
        chunk_bytes: The most that one `Session.run` moves, unless a single variable is larger.
    """

    def __init__(
        self,
        var_list: Iterable[Any] | Mapping[str, Any] | None = None,
        *,
        chunk_bytes: int = CHUNK_BYTES,
    ) -> None:
        if not isinstance(var_list, Mapping):
            variables: Any = v1.global_variables() if var_list is None else var_list
            var_list = {variable.name.rsplit(":", 1)[0]: variable for variable in variables}
        if not var_list:
            raise ValueError("there are no variables to save: make the Saver after them")
        self._variables = dict(var_list)
        self._chunk_bytes = chunk_bytes

    def save(self, session: Any, path: str | os.PathLike[str], global_step: Any = None) -> str:
        """Writes `<path>.hdf5`, or `<path>-<global_step>.hdf5`, and returns that name.

        The file appears whole or not at all. `global_step` may be a number or a tensor.
        """
        step = session.run(global_step) if tf.is_tensor(global_step) else global_step
        file = _with_suffix(path, "" if step is None else f"-{int(step)}")
        record = Record(Progress(step=int(step or 0)))
        hdf5.write(file, self._variables, self.fetch(session), record)
        return str(file)

    def restore(self, session: Any, path: str | os.PathLike[str]) -> None:
        """Sets every variable from a file that `save` wrote, or a TensorFlow checkpoint.

        Raises:
            UserError: The file is unreadable, or lacks or misshapes a variable.
        """
        file = Path(path) if os.path.isfile(path) else _with_suffix(path, "")
        if not (found := file if file.is_file() else formats.locate(Path(path))):
            raise UserError("does not exist. Pass the name that save returned.", Origin(str(file)))
        checkpoint = formats.read(found)
        if problems := misfits(self._variables, checkpoint):
            raise UserError(f"does not fit: {listing(problems.values())}.", Origin(str(found)))
        self.assign(session, ((name, checkpoint.read(name)) for name in self._variables))

    def fetch(self, session: Any) -> Iterator[tuple[str, Array]]:
        """Yields each variable's name and value, fetching a chunk at a time."""
        for chunk in self._chunks(self._variables.items()):
            for name, value in session.run(chunk).items():
                yield name, np.asarray(value, self._variables[name].dtype.as_numpy_dtype)

    def assign(self, session: Any, values: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> None:
        """Sets variables by name, a chunk at a time. `values` may be a lazy stream of pairs."""
        for chunk in self._chunks(values.items() if isinstance(values, Mapping) else values):
            # Feeding an initializer assigns any value, with no op to be added for it.
            feeds = {self._variables[name].initializer: value for name, value in chunk.items()}
            session.run(list(feeds), {op.inputs[1]: value for op, value in feeds.items()})

    def _chunks(self, pairs: Iterable[tuple[str, Any]]) -> Iterator[dict[str, Any]]:
        chunk: dict[str, Any] = {}
        filled = 0
        for name, value in pairs:
            variable = self._variables[name]
            size = math.prod(variable.shape) * variable.dtype.size
            if chunk and filled + size > self._chunk_bytes:
                yield chunk
                chunk, filled = {}, 0
            chunk[name] = value
            filled += size
        if chunk:
            yield chunk


def misfits(variables: Mapping[str, Any], checkpoint: Checkpoint) -> dict[str, str]:
    """Says, for each variable that `checkpoint` cannot restore, what each side has."""
    found = {}
    for name, variable in variables.items():
        own = Entry(tuple(variable.shape), np.dtype(variable.dtype.as_numpy_dtype).name)
        if name not in checkpoint.entries:
            found[name] = f"{name} is missing"
        elif checkpoint.entries[name] != own:
            found[name] = f"{name} is stored as {checkpoint.entries[name]} and must be {own}"
    return found


def _with_suffix(path: str | os.PathLike[str], tag: str) -> Path:
    return Path(os.fspath(path).removesuffix(hdf5.SUFFIX) + tag + hdf5.SUFFIX)
