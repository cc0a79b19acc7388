import os
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from runner import Saver, UserError
from runner.lazy import tf, v1
from tests.tools import latest

VALUES = {"scope/w:0": np.float32([[1, 2, 3], [4, 5, 6]]), "count:0": np.float32(7)}


def write_hdf5(name, values):
    with h5py.File(f"{name}.hdf5", "w") as file:
        file.update(values)


def write_pickled(name, values):
    pairs = np.empty((len(values), 2), object)
    for row, pair in enumerate(values.items()):
        pairs[row, 0], pairs[row, 1] = pair
    np.save(name, pairs)


def write_parts(name, values):
    for index, key in enumerate(values):
        write_pickled(f"{name}-{index + 1}", {key: values[key]})


def restored(path, shape=(2, 3), **options):
    with tf.Graph().as_default(), v1.Session() as session:
        variables = [v1.Variable(tf.zeros(shape), name=f"core{n}/scope/w") for n in range(2)]
        variables.append(v1.Variable(0, name="count"))
        Saver(**options).restore(session, path)
        return session.run(variables)


@pytest.mark.parametrize("write", [write_hdf5, write_pickled, write_parts])
@pytest.mark.parametrize("path", [".", "model-10"])
def test_the_highest_step_fills_every_core(write, path):
    write("model-10", VALUES)
    write("model-9", {name: -value for name, value in VALUES.items()})
    for name in ("model-11.hdf5", "model-12.npy", "model-13.hdf5.tmp"):
        Path(name).touch()
    first, second, count = restored(path)
    assert_array_equal([first, second], [VALUES["scope/w:0"]] * 2)
    assert_array_equal(count, np.int32(7), strict=True)


def test_cutting_a_variable_is_opt_in_and_reported(caplog):
    write_hdf5("model-1", VALUES)
    with pytest.raises(UserError, match=r"must be float32 \[2, 2\]"):
        restored(".", (2, 2))
    assert_array_equal(restored(".", (2, 2), reshape=True)[0], [[1, 2], [3, 4]])
    assert "core0/scope/w ([2, 3] to [2, 2])" in caplog.text
    with pytest.raises(UserError, match="does not fit"):
        restored(".", (3, 3), reshape=True)


def test_a_pickle_runs_no_code():
    class Payload:
        def __reduce__(self):
            return os.mkdir, ("made",)

    write_pickled("model-1", {"count:0": Payload()})
    with pytest.raises(UserError, match="asks for the Python object"):
        restored(".")
    assert not Path("made").exists()


def test_the_command_line_loads_them(cli, tiny):
    scores = cli("tiny.yaml train eval").out
    Path("old").mkdir()
    write_parts("old/model-5", {f"{name}:0": value for name, value in latest(tiny).arrays()})
    line = "tiny.yaml system.search_path.checkpoint=old"
    assert cli(f"{line} eval").out == scores
    narrow = "model.layers.conv.num_outputs=2 system.checkpoint.reshape=true"
    assert "reshaped" in cli(f"{line} {narrow} eval").err
