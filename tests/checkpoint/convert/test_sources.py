"""Each format of named tensors, and files that are none."""

import pickle
import shutil
import zipfile
from collections import OrderedDict
from pathlib import Path

import h5py
import numpy as np
import pytest
from safetensors.numpy import save_file

from runner import UserError
from runner.checkpoint.convert import sources
from runner.errors import Origin
from runner.lazy import tf, v1
from tests.tools import DATA, assert_same_arrays

TORCH = DATA / "convert"
VALUES = np.arange(24, dtype=np.float32)
ARRAYS = {
    "conv/kernel": VALUES.reshape(2, 3, 4),
    "conv/turned": VALUES.reshape(4, 6).T,
    "count": np.array(7),
}
STATE = {  # What make.py gave PyTorch.
    "conv.weight": VALUES.reshape(2, 3, 4),
    "transposed": VALUES.reshape(4, 6).T,
    "slice": [5, 7, 9],
    "parameter": [1, 1],
    "half": [0, 1, 2],
    "brain": [0.5, 1.5, 2.5],
    "count": 7,
    "empty": np.zeros((0, 2)),
}


def read(name):
    return dict(sources.read(sources.locate(str(name), Origin("test"))).arrays())


def refusal(name):
    with pytest.raises(UserError) as caught:
        read(name)
    return str(caught.value)


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file.update(ARRAYS)


def write_bundle(path):
    with tf.Graph().as_default(), v1.Session() as session:
        saver = v1.train.Saver({name: v1.Variable(value) for name, value in ARRAYS.items()})
        session.run(v1.global_variables_initializer())
        saver.save(session, f"./{path}", write_meta_graph=False)


def pickler(protocol):
    return lambda path: Path(path).write_bytes(pickle.dumps(ARRAYS, protocol))


WRITERS = {
    "w.safetensors": lambda path: save_file({k: v.copy() for k, v in ARRAYS.items()}, path),
    "w.npz": lambda path: np.savez(path, **ARRAYS),
    "small.npz": lambda path: np.savez_compressed(path, **ARRAYS),
    "w.npy": lambda path: np.save(path, ARRAYS),
    "w.h5": write_hdf5,
    **{f"protocol{number}.pkl": pickler(number) for number in range(6)},
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_format_is_known_by_its_content(name):
    WRITERS[name](name)
    assert_same_arrays(read(Path(name).rename("lying.ckpt")), ARRAYS)


@pytest.mark.parametrize("name", ["w", "w.index", "w.data-00000-of-00001", "."])
def test_a_tensorflow_checkpoint_by_prefix_file_or_folder(name):
    write_bundle("w")
    assert_same_arrays(read(name), ARRAYS)


def test_an_object_based_checkpoint_may_hold_more_than_numbers():
    iterator = iter(tf.data.Dataset.range(3))
    tf.train.Checkpoint(kernel=tf.Variable(VALUES), iterator=iterator).write("./w")
    np.testing.assert_array_equal(read("w")["kernel/.ATTRIBUTES/VARIABLE_VALUE"], VALUES)


@pytest.mark.parametrize("name", ["zip.pth", "legacy.pth", "wrapped.pth", "state.safetensors"])
def test_what_pytorch_wrote(name):
    arrays = read(TORCH / name)
    assert [arrays[key].dtype.name for key in ("half", "brain")] == ["float16", "bfloat16"]
    assert {k: v.shape for k, v in arrays.items()} == {k: np.shape(v) for k, v in STATE.items()}
    assert_same_arrays({key: value.astype(np.float32) for key, value in arrays.items()}, STATE)


def test_a_folder_from_the_hub_stands_for_its_weights():
    Path("model").mkdir()
    shutil.copy(TORCH / "zip.pth", "model/pytorch_model.bin")
    assert read("model").keys() == STATE.keys()


def test_nested_containers_give_paths_and_other_values_are_passed_over():
    nest = {"conv": [VALUES, VALUES[:2]], b"fc": OrderedDict(w=VALUES), "rate": np.float32(0.1)}
    nest["itself"] = nest
    Path("w.pkl").write_bytes(pickle.dumps(nest))
    assert list(read("w.pkl")) == ["conv/0", "conv/1", "fc/w"]


def test_a_pickled_array_keeps_its_byte_order():
    Path("w.pkl").write_bytes(pickle.dumps({"w": VALUES.astype(">f4")}, 2))
    assert_same_arrays(read("w.pkl"), {"w": VALUES})


class MakesAFile:
    def __reduce__(self):
        return open, ("made", "w")


@pytest.mark.parametrize("name", ["w.pkl", "w.npy", "w.npz", "w.pth"])
def test_a_pickle_runs_no_code(name):
    value = {"w": VALUES, "other": MakesAFile()}
    Path("w.pkl").write_bytes(pickle.dumps(value))
    np.save("w.npy", value)
    np.savez("w.npz", **value)
    with zipfile.ZipFile("w.pth", "w") as archive:
        archive.write("w.pkl", "archive/data.pkl")
    message = refusal(name)
    assert message.startswith(name) and "io.open'" in message
    assert not Path("made").exists()


def test_a_whole_pytorch_module_is_refused():
    assert "torch.nn.modules.linear.Linear" in refusal(TORCH / "module.pth")


@pytest.mark.parametrize("name", [*WRITERS, "zip.pth", "legacy.pth"])
@pytest.mark.parametrize("share", [0, 0.1, 0.5, 0.98])
def test_a_file_that_is_cut_short_is_named(name, share):
    WRITERS.get(name, lambda path: shutil.copy(TORCH / path, path))(name)
    data = Path(name).read_bytes()
    Path(name).write_bytes(data[: int(share * len(data))])
    assert refusal(name).startswith(f"{name}: ")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<!DOCTYPE html><title>Not found</title>", "in no format that convert reads"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (pickle.dumps({"epoch": 3}), "no named arrays"),
        (pickle.dumps(VALUES), "no named arrays"),
        (pickle.dumps({"a/b": VALUES, "a": {"b": VALUES}}), "two arrays are named 'a/b'"),
        (pickle.dumps({"w": np.zeros(2, "f4,i4")}), "unsupported type"),
    ],
    ids=["page", "pointer", "no arrays", "no names", "one name twice", "records"],
)
def test_a_file_without_weights(content, message):
    Path("w.bin").write_bytes(content)
    assert message in refusal("w.bin")


def test_hdf5_links_are_not_followed():
    write_hdf5("other.h5")
    with h5py.File("w.h5", "w") as file:
        file["w"] = h5py.ExternalLink("other.h5", "count")
    assert "link to data elsewhere" in refusal("w.h5")


def test_a_wrong_name_gets_what_is_there():
    Path("folder").mkdir()
    np.savez("folder/weights.npz", **ARRAYS)
    assert "Did you mean 'weights.npz'" in refusal("folder/weigths.npz")
    assert "it has weights.npz" in refusal("folder")
    assert "there is no file" in refusal("x" * 300)
