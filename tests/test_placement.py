"""What would leave a GPU in each step of training, for every shipped network and compression."""

from pathlib import Path

import numpy as np
import pytest

from runner import Config
from runner.experiment.experiment import Experiment
from runner.lazy import tf
from runner.net.layers.simple import Dropout
from tests import scenes
from tests.gpu_graph import departures, placed, training_graph

ROOT = Path(__file__).parents[1]
MODELS = sorted(path.stem for path in ROOT.glob("models/*.yaml"))
COMPRESSIONS = sorted(path.name for path in ROOT.glob("configs/compress/*.yaml"))

ALLOWED = {
    # Training reads the host's clock to tell how long it waits for input. No tensor is copied.
    "Timestamp has no GPU kernel",
}
"""The batch is not among these, since it is copied ahead and outside the step."""

_RESNET = "conv1, pool, stage2, average, flatten, logits"
WITHOUT_REPEATS = {
    "alexnet": "conv1, pool1, flatten, dropout5, fc6, logits",
    "cifarnet": "conv0, dropout3, pool, logits, flatten",
    "fashion_gated": "conv0, pool0, flatten, dropout, logits",
    "fashion_small": "conv0, pool0, flatten, dropout, logits",
    "fashion_yolo": "conv1, conv2, conv4, conv6, boxes",
    "hf_resnet50": _RESNET,
    "mobilenet_v1": "stem, b2, pool, flatten, logits",
    "mobilenet_v2": "b2, b3, pool, flatten, dropout, logits",
    "resnet18": _RESNET,
    "resnet20": "b2a, pool, flatten, logits",
    "resnet50": _RESNET,
    "squeezenet": "conv1, pool1, fire2, dropout, logits, pool, flatten",
    "timm_resnet18": _RESNET,
    "timm_resnet50": _RESNET,
    "tiny_yolo": "conv1, pool1, pool2, pool3, pool4, pool5, pool6, conv9",
    "vgg16": "block1, block2, flatten, fc6, dropout6, logits",
    "vit": "patches, positions, block1, norm, mean, logits",
}
"""The layers and blocks that are built, for speed. A network that is not listed is built whole."""


@pytest.fixture(autouse=True)
def _with_gpu_kernels():
    if not tf.test.is_built_with_cuda():
        pytest.skip("this build of TensorFlow lists no GPU kernels")


def line_of(model):
    """Returns the words that train `model` whole, and the further ones that cut its repeats."""
    data, cuts = ["digits.yaml"], []
    if model in ("detector", "segmenter"):
        cuts += [f"model.layers.stage{n}.graph.with=[block0]" for n in (2, 3, 4)]
    if model == "segmenter":
        scenes.write_masks(count=2)
        data = ["masks.yaml", "dataset.path.train=streets", "dataset.hold_out=0"]
    if "yolo" in model or model == "detector":
        scenes.write_coco(count=2)
        data = ["boxes.yaml", "dataset.path.train=scenes/boxes.json"]
    if model in WITHOUT_REPEATS:
        cuts.append(f"model.graph.with=[{WITHOUT_REPEATS[model]}]")
    if WITHOUT_REPEATS.get(model) == _RESNET:
        cuts.append("model.layers.stage2.graph.with=[block0]")
    if model in ("dinov2_small", "vit_base"):
        cuts.append("model._depth=1")
    # Preprocessing stays on the host, and takes long to build.
    return [f"{model}.yaml", *data, "dataset.task.preprocess.train=[]", "train.optimizer=sgd"], cuts


def kinds_of_layers(*words):
    """Returns each layer's type, with those of its activation and its normalizer."""
    parts = "activation_fn", "normalizer_fn"
    return {
        (node.layer.type, *(type(getattr(node.layer, part, None)) for part in parts))
        for node in Experiment(Config(*words)).network.nodes
        if node.layer.type != "identity"
    }


def unexpected(nodes):
    return sorted(departures(nodes) - ALLOWED)


def layout_transposes(nodes):
    """Counts the transposes that turn feature maps to NCHW and back."""
    convolutions = [node for node in nodes.values() if node.op.startswith("Conv2D")]
    assert {node.attr["data_format"].s for node in convolutions} == {b"NCHW"}
    return sum(node.op == "Transpose" and "LayoutOptimizer" in name for name, node in nodes.items())


@pytest.mark.parametrize("model", MODELS)
def test_a_shipped_network_stays_on_the_gpu(model):
    whole, cuts = line_of(model)
    assert kinds_of_layers(*whole, *cuts) == kinds_of_layers(*whole)
    nodes = placed(training_graph(*whole, *cuts), optimizes=model == "vit")
    assert unexpected(nodes) == []
    if model == "vit":  # The images, the patches and their gradient, and none for a block.
        assert layout_transposes(nodes) <= 3


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_a_shipped_compression_stays_on_the_gpu_and_in_its_layout(tiny, compression):
    depthwise = "model.layers.pool={type: depthwise_convolution, kernel_size: 2}"
    graph = training_graph("tiny.yaml", depthwise, compression, "train.optimizer=adagrad_da")
    nodes = placed(graph, optimizes=True)
    assert unexpected(nodes) == []
    assert layout_transposes(nodes) <= 3


def test_the_other_overriders_of_activations_stay_on_the_gpu_and_in_its_layout(tiny):
    inner = "{type: binarizer}"
    chain = [
        "type: floating_point",
        "type: logarithmic, stochastic: ulp",
        "type: ternary",
        f"type: incremental, interval: 0.5, quantizer: {inner}",
        f"type: recentralizer, quantizer: {inner}",
        f"type: mixed, quantizers: {{a: {inner}}}",
    ]
    words = [
        f"model.layers.conv.overrider.activation.q{index}={{{each}, _priority: {index}}}"
        for index, each in enumerate(chain)
    ]
    nodes = placed(training_graph("tiny.yaml", *words), optimizes=True)
    assert unexpected(nodes) == []
    assert layout_transposes(nodes) > 0


def test_accumulating_and_float16_copy_only_their_decisions(tiny):
    nodes = placed(training_graph("tiny.yaml", "train.accumulate=2", "system.precision=float16"))
    # Whether another batch follows, and whether the gradients overflowed.
    assert {each.partition(" to the ")[0] for each in unexpected(nodes)} == {"bool"}


def test_what_leaves_the_gpu_is_found(tiny, monkeypatch):
    def apply(layer, context, x):
        if not context.training:
            return x
        noise = tf.random.stateless_uniform(x.shape, context.seed())
        rounded = tf.cast(tf.cast(x, tf.int32) + 1, tf.float32)
        largest = tf.reshape(tf.numpy_function(np.max, [rounded], tf.float32), [])
        return x * noise * tf.stop_gradient(largest)

    monkeypatch.setattr(Dropout, "apply", apply)
    assert unexpected(placed(training_graph("tiny.yaml"))) == [
        "PyFunc has no GPU kernel",
        "float32 to the GPU: PyFunc -> Reshape",
        "float32 to the host: Cast -> PyFunc",
        "int32 to the GPU: AddV2 -> Cast",
        "int32 to the host: Cast -> AddV2",
        "uint64 to the GPU: StatelessRandomGetKeyCounter -> StatelessRandomUniformV2",
    ]
