"""Saver: moves the variables of any graph between a Session and an HDF5 file."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from runner.checkpoint import formats
from runner.checkpoint.folder import RunFolder
from runner.checkpoint.formats import hdf5
from runner.checkpoint.matching import VariableMatch
from runner.checkpoint.stored import Checkpoint, Metadata, Progress
from runner.errors import Origin, UserError, listing, suggest
from runner.lazy import Array, np, tf, v1

CHUNK_BYTES = 64 << 20


class Saver:
    """Saves and restores variables. It adds no ops, so the graph may be finalized.

    Args:
        var_list: The variables, or a mapping from the names to store them under. By default,
            all the global variables of the default graph.
        chunk_bytes: The most that one `Session.run` moves, unless a single variable is larger.
        reshape: Whether `restore` fills a variable from the leading values of a larger array.
    """

    def __init__(
        self,
        var_list: Iterable[Any] | Mapping[str, Any] | None = None,
        *,
        chunk_bytes: int = CHUNK_BYTES,
        reshape: bool = False,
    ) -> None:
        if not isinstance(var_list, Mapping):
            variables: Any = v1.global_variables() if var_list is None else var_list
            var_list = {variable.name.rsplit(":", 1)[0]: variable for variable in variables}
        if not var_list:
            raise ValueError("there are no variables to save: make the Saver after them")
        self._variables = dict(var_list)
        self._chunk_bytes, self._reshape = chunk_bytes, reshape

    def save(self, session: Any, path: str | os.PathLike[str], global_step: Any = None) -> str:
        """Writes `<path>.hdf5`, or `<path>-<global_step>.hdf5`, and returns that name.

        The file appears whole or not at all. `global_step` may be a number or a tensor.
        """
        step = session.run(global_step) if tf.is_tensor(global_step) else global_step
        file = _with_suffix(path, "" if step is None else f"-{int(step)}")
        metadata = Metadata(Progress(step=int(step or 0)))
        hdf5.write(file, self._variables, self.fetch(session), metadata)
        return str(file)

    def restore(self, session: Any, path: str | os.PathLike[str]) -> None:
        """Sets every variable from a checkpoint in any format, or from a folder's latest.

        Raises:
            UserError: It is unreadable, or lacks or misshapes a variable. Nothing is changed.
        """
        checkpoint = _open(Path(path))
        match = VariableMatch(self._variables, checkpoint, reshape=self._reshape)
        if match.problems:
            problems = listing(match.problems.values())
            raise UserError(f"does not fit: {problems}.", Origin(str(checkpoint)))
        self.assign(session, match.values())

    def fetch(self, session: Any) -> Iterator[tuple[str, Array]]:
        """Yields each variable's name and value, fetching a chunk at a time."""
        for chunk in self._chunks(self._variables.items()):
            for name, value in session.run(chunk).items():
                yield name, np.asarray(value, self._variables[name].dtype.as_numpy_dtype)

    def assign(self, session: Any, values: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> None:
        """Sets variables by name, a chunk at a time. `values` may be a lazy stream of pairs.

        Raises:
            UserError: A name is none of this Saver's, or its value has another shape.
        """
        pairs = values.items() if isinstance(values, Mapping) else values
        for chunk in self._chunks(itertools.starmap(self._checked, pairs)):
            # Feeding the initializer's input assigns the value without adding an op to the graph.
            feeds = {self._variables[name].initializer: value for name, value in chunk.items()}
            session.run(list(feeds), {op.inputs[1]: value for op, value in feeds.items()})

    def _checked(self, name: str, value: Any) -> tuple[str, Any]:
        if name not in self._variables:
            raise UserError(f"there is no variable {name!r}. {suggest(name, self._variables)}")
        if np.shape(value) != (shape := tuple(self._variables[name].shape)):
            raise UserError(f"{name} has the shape {list(shape)}, not {list(np.shape(value))}.")
        return name, value

    def _chunks(self, pairs: Iterable[tuple[str, Any]]) -> Iterator[dict[str, Any]]:
        """Groups (name, value) pairs into dicts of at most `chunk_bytes`, or of one variable."""
        chunk: dict[str, Any] = {}
        filled = 0
        for name, value in pairs:
            size = bytes_of(self._variables[name])
            if chunk and filled + size > self._chunk_bytes:
                yield chunk
                chunk, filled = {}, 0
            chunk[name] = value
            filled += size
        if chunk:
            yield chunk


def bytes_of(variable: Any) -> int:
    """Returns the size of a variable's value, in bytes."""
    return math.prod(variable.shape) * variable.dtype.size


def _open(path: Path) -> Checkpoint:
    """Returns the checkpoint that `path` names, or the latest one if it is a folder."""
    if file := formats.locate(path):
        return formats.read(file).verify()
    if found := RunFolder(path).latest():
        return found
    raise UserError(
        "is no checkpoint, and no folder with any. Pass the name that save returned.",
        Origin(str(path)),
    )


def _with_suffix(path: str | os.PathLike[str], tag: str) -> Path:
    return Path(os.fspath(path).removesuffix(hdf5.SUFFIX) + tag + hdf5.SUFFIX)
