"""What tests in several folders need."""

import copy
import os
from pathlib import Path

import h5py
import numpy as np

from runner import Config, Train
from runner.checkpoint.folder import RunFolder
from runner.checkpoint.formats import hdf5
from runner.config.config import reader_of
from runner.lazy import tf, v1
from runner.net.context import Mode
from runner.net.forward import run_segment
from runner.net.layers import LAYERS
from runner.net.modules import Model
from runner.net.network import Network, Node

DATA = Path(__file__).parent / "data"
DONE = {}


def config_of(text, *words, name="given.yaml", **options):
    Path(name).write_text(text, encoding="utf-8")
    return Config(name, *words, **options)


def network_of(model, shape=(8, 8, 3)):
    """Returns the network of a `model` section, given as YAML text or as data."""
    config = config_of(model) if isinstance(model, str) else Config()
    config["model"] = {"name": "net", **({} if isinstance(model, str) else model)}
    return Network.of(Model.read(reader_of(config).root.child("model")), {"input": tuple(shape)})


def run_layer(definition, *inputs, training=False, position=0):
    """Runs one layer with random weights. Returns its output, those weights and its effects."""
    config = Config()
    config["layer"] = definition
    layer = LAYERS.read(reader_of(config).root.child("layer"))
    names = tuple(f"in{index}" for index in range(len(inputs)))
    random, weights = np.random.default_rng(1), {}

    def read(parameter):
        value = random.uniform(0.5 if "variance" in parameter.name else -1, 1, parameter.shape)
        weights[parameter.name.removeprefix("net/layer/")] = value.astype(np.float32)
        return tf.constant(value, tf.float32)

    with tf.Graph().as_default(), v1.Session() as session:
        given = {name: tf.constant(x, tf.float32) for name, x in zip(names, inputs, strict=True)}
        node = Node("net/layer", layer, names, layer.origin(), None)
        tensors, effects = run_segment([node], given, Mode(read, training, 0, position))
        output, losses, updates = session.run([tensors[node.name], effects.losses, effects.updates])
    assert output.shape[1:] == layer.shape_all([layer.padded_shape(x.shape[1:]) for x in inputs])
    updates = {name.removeprefix("net/layer/"): value for name, value in updates.items()}
    return output, weights, {"loss": sum(losses), **updates}


def trained(*words):
    with Train(Config("tiny.yaml", "system.checkpoint.save=false", *words)) as session:
        session.train()
        return dict(session.state().arrays())


def once(function, *words):
    """Is `function(*words)`, for a baseline or a starting point that several tests share.

    If this process has made that call among the same files, the files that it wrote and its result
    are copied. So it is not for the call under test, nor for one that a patch or a plug-in affects.
    """
    before = _files()
    given = frozenset((path, content) for path, (content, _) in before.items())
    key = function.__module__, function.__qualname__, words, given
    if key not in DONE:
        result = function(*words)
        after = _files()
        assert before.keys() <= after.keys(), "a deletion would not be repeated"
        DONE[key] = result, dict(after.items() - before.items())
    else:
        for path, (content, time) in DONE[key][1].items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            os.utime(path, ns=(time, time))
    return copy.deepcopy(DONE[key][0])


def _files():
    paths = filter(Path.is_file, Path().rglob("*"))
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}


def arrays_of(path):
    return dict(hdf5.read(Path(path)).arrays())


def assert_same_arrays(actual, expected, tolerance=0):
    assert expected, "there is nothing to compare"
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(
            actual[name], expected[name], rtol=0, atol=tolerance, err_msg=name
        )


def latest(folder):
    return RunFolder(folder).latest()


def names_in(folder):
    return sorted(path.stem for path in Path(folder).glob("*.hdf5"))


def flip_a_bit(path, name="tiny/conv/weights"):
    """Damages the stored values of one variable."""
    with h5py.File(path) as file:
        offset = file[name].id.get_offset()
    data = bytearray(Path(path).read_bytes())
    data[offset] ^= 1
    Path(path).write_bytes(data)
