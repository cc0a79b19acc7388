"""A small file that declares a huge array is refused before anything is allocated."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest

from runner.checkpoint import formats
from runner.checkpoint.formats import hdf5, packed
from runner.checkpoint.stored import BadCheckpoint, Metadata
from runner.lazy import v1

HUGE = (1 << 15, 1 << 14)


def as_hdf5(**options):
    hdf5.write(path := Path("huge.hdf5"), [], [], Metadata())
    with h5py.File(path, "a") as file:
        file.create_dataset("w", HUGE, "f4", **options)
    return path


def as_packed(**claims):
    packed.write(path := Path("huge.hdf5"), {"w": np.eye(4)}, {"classes": []})
    with h5py.File(path, "a") as file:
        about = json.loads(file.pop("manifest")[()].tobytes())
        about["arrays"][0] |= claims
        file["manifest"] = np.frombuffer(json.dumps(about).encode(), np.uint8)
    return path


def as_npy():
    with open(path := Path("model-1.npy"), "wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": HUGE}
        np.lib.format.write_array_header_1_0(file, header)
    return path


def as_bundle():
    """Has a large tensor of which only one row is saved."""
    save = v1.raw_ops.SaveV2
    row = np.zeros((1, HUGE[1]), np.float32)
    slices = [f"{HUGE[0]} {HUGE[1]} 0,1:-"]
    save(prefix="./huge", tensor_names=["w"], shape_and_slices=slices, tensors=[row])
    return Path("huge.index")


@pytest.mark.parametrize(
    "write",
    [
        as_hdf5,
        lambda: as_hdf5(compression="gzip"),
        lambda: as_packed(shape=HUGE),
        lambda: as_packed(count=1 << 32),
        as_npy,
        as_bundle,
    ],
)
def test_a_huge_array_is_refused(write):
    with pytest.raises(BadCheckpoint, match=r"declares [\d,]+ bytes of arrays"):
        formats.read(write())
