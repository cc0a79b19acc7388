"""The packed format: an HDF5 file that stores pruned and quantized weights in few bytes.

Each array becomes up to three streams. `gaps` counts the zeros before each non-zero value of a
sparse array. `values` holds any per-channel scales and then the codebook, or the values themselves
if that is smaller. `codes` holds bit-packed indices into the codebook.

All arrays share one dataset for each stream, since an HDF5 dataset costs hundreds of bytes. A JSON
`manifest` gives each array's shape and its length in each stream.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from runner.checkpoint.formats import hdf5
from runner.checkpoint.stored import CONVENTIONS, Checkpoint, Metadata, check_size, reading
from runner.errors import Origin, UserError
from runner.lazy import Array, h5py, np

VERSION_KEY, VERSION = "packed_version", 1
_STREAMS = {"gaps": "uint8", "codes": "uint8", "values": "float32", "manifest": "uint8"}
_FULL_GAP = 255
"""In `gaps`, this byte means 255 zeros with no value after them, so that a gap may be longer."""
_MOST_SHRINKAGE = 10_000
"""No useful network is packed into a smaller part of its size than one in so many."""


def write(path: Path, arrays: Mapping[str, Array], about: Mapping[str, Any]) -> None:
    """Stores the exact float32 values of `arrays`. `about` is further JSON for the manifest."""
    streams: dict[str, list[Array]] = {name: [np.zeros(0, kind)] for name, kind in _STREAMS.items()}
    manifest = []
    for name, array in arrays.items():
        layout, parts = _encode(array.astype(np.float32))
        sizes = {key: len(part) for key, part in parts.items()}
        manifest.append(
            {"name": name, "shape": array.shape, "dtype": array.dtype.name, **layout, **sizes}
        )
        for key, part in parts.items():
            streams[key].append(part)
    text = json.dumps({"conventions": CONVENTIONS, **about, "arrays": manifest}).encode()
    streams["manifest"].append(np.frombuffer(text, np.uint8))
    with path.open("w+b") as raw, h5py.File(raw, "w", libver=("v110", "v110")) as file:
        file.attrs[VERSION_KEY] = VERSION
        for key, pieces in streams.items():
            data = np.concatenate(pieces)
            options = {"compression": 9, "shuffle": True, "fletcher32": True}
            chunks = {"chunks": (min(len(data), 1 << 26),), **options} if len(data) else {}
            file.create_dataset(key, data=data, **chunks)


def is_packed(path: Path) -> bool:
    """Tells whether `path` is a file in this format."""
    return path.is_file() and h5py.is_hdf5(path) and VERSION_KEY in hdf5.attributes_of(path)


def description(path: Path) -> str:
    """Returns the JSON that has the `about` of `write`."""
    with hdf5.open_file(path) as file, reading(path, IndexError, MemoryError):
        return hdf5.datasets_of(file, path)["manifest"][()].tobytes().decode()


def read(path: Path) -> Checkpoint:
    """Reads a packed file, whole."""
    with hdf5.open_file(path) as file, reading(path, IndexError, MemoryError):
        if (version := file.attrs[VERSION_KEY]) > VERSION:
            raise UserError(
                f"has packed version {version}, and this runner reads up to {VERSION}. Upgrade "
                "runner.",
                Origin(str(path)),
            )
        datasets = hdf5.datasets_of(file, path)
        streams = {key: datasets[key][()] for key in _STREAMS}
        about, arrays = json.loads(streams.pop("manifest").tobytes()), {}
        check_size(
            path, sum(map(_bytes_for, about["arrays"])), path.stat().st_size * _MOST_SHRINKAGE
        )
        for entry in about["arrays"]:
            parts = {key: stream[: entry[key]] for key, stream in streams.items()}
            streams = {key: stream[entry[key] :] for key, stream in streams.items()}
            arrays[entry["name"]] = _decode(entry, **parts).astype(entry["dtype"])
        metadata = Metadata(
            classes=tuple(about["classes"]), conventions=about.get("conventions", 1)
        )
    return replace(Checkpoint.in_memory(arrays, metadata), path=path)


def _bytes_for(entry: Mapping[str, Any]) -> int:
    """Returns the size of the largest array that decoding a manifest's `entry` makes."""
    values = abs(math.prod(map(int, entry["shape"]))) * max(4, np.dtype(entry["dtype"]).itemsize)
    return max(values, int(entry["bits"]) * max(8, int(entry["count"])))


def _encode(array: Array) -> tuple[dict[str, Any], dict[str, Array]]:
    """Returns the manifest fields that `_decode` needs, and the array's part of each stream."""
    scales = _channel_scales(array)
    flat = (np.round(array / scales) if len(scales) else array).ravel()
    places = np.flatnonzero(flat)
    is_sparse, gaps = len(places) < len(flat) / 2, np.zeros(0, np.uint8)
    if is_sparse:
        runs, rests = np.divmod(np.diff(places, prepend=-1) - 1, _FULL_GAP)
        gaps = np.full(len(places) + runs.sum(), _FULL_GAP, np.uint8)
        gaps[np.cumsum(runs + 1) - 1] = rests
        flat = flat[places]
    codebook, labels = np.unique(flat, return_inverse=True)
    bits = max(1, (len(codebook) - 1).bit_length())
    if bits * len(flat) + 32 * len(codebook) < 32 * len(flat):
        codes = np.packbits((labels[:, None] >> np.arange(bits)[::-1] & 1).astype(np.uint8))
    else:
        bits, codebook, codes = 0, flat, np.zeros(0, np.uint8)
    layout = {"sparse": is_sparse, "count": len(flat), "bits": bits, "scales": len(scales)}
    return layout, {"gaps": gaps, "codes": codes, "values": np.concatenate([scales, codebook])}


def _decode(entry: Mapping[str, Any], gaps: Array, codes: Array, values: Array) -> Array:
    """Rebuilds a float32 array from its manifest `entry` and its part of each stream."""
    scales, flat, bits = values[: entry["scales"]], values[entry["scales"] :], entry["bits"]
    if bits:
        digits = np.unpackbits(codes, count=bits * entry["count"]).reshape(-1, bits)
        flat = flat[digits @ (1 << np.arange(bits)[::-1])]
    if entry["sparse"]:
        has_value = gaps != _FULL_GAP
        dense = np.zeros(math.prod(entry["shape"]), np.float32)
        dense[np.cumsum(gaps.astype(np.int64) + has_value)[has_value] - 1] = flat
        flat = dense
    array = flat.reshape(entry["shape"])
    return array * scales if len(scales) else array


def _channel_scales(array: Array) -> Array:
    """Returns the scale of each channel if `array` is quantized to int8 per channel.

    The result is empty if it is not, or if one codebook of 256 values already covers the array.
    """
    if array.ndim > 1 and len(np.unique(array)) > 256:
        steps = np.maximum(abs(array).reshape(-1, array.shape[-1]).max(0) / np.float32(127), 1e-30)
        if (np.round(array / steps) * steps == array).all():
            return steps
    return np.zeros(0, np.float32)
