"""Networks that mayo trained, against the values that mayo computed."""

import numpy as np
import pytest

from runner import Config
from runner.config.config import reader_of
from runner.lazy import tf, v1
from runner.net.context import Mode
from runner.net.forward import forward
from runner.net.modules import Model
from runner.net.network import Network
from tests.tools import DATA, assert_same_arrays


@pytest.mark.parametrize("name", ["sequential", "modules", "grouped"])
def test_logits_and_every_layers_output(name):
    folder = DATA / "nets" / name
    io, layers = dict(np.load(folder / "io.npz")), dict(np.load(folder / "layers.npz"))
    reader = reader_of(
        Config(str(folder / "net.yaml")), {"dataset.task.num_classes": io["logits"].shape[1]}
    )
    network = Network.of(Model.read(reader.root.child("model")), {"input": io["images"].shape[1:]})
    stored, shapes = tf.train.load_checkpoint(str(folder / "checkpoint-2")), {}

    def read(parameter):
        shapes[parameter.name] = list(parameter.shape)
        return tf.constant(stored.get_tensor(parameter.name))

    with tf.Graph().as_default(), v1.Session() as session:
        outputs = session.run(forward(network, {"input": io["images"]}, Mode(read))[0])
    assert shapes == {
        name: shape
        for name, shape in stored.get_variable_to_shape_map().items()
        if name.startswith(f"{network.name}/") and not name.rpartition("/")[2][0].isupper()
    }  # An optimizer's slots have capitals.
    assert_same_arrays({node.name: outputs[node.name][:1] for node in network.nodes}, layers, 1e-4)
    np.testing.assert_allclose(outputs[network.outputs["output"]], io["logits"], rtol=0, atol=1e-4)
