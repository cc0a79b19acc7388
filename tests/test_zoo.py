import json
import math
import re
from pathlib import Path

import pytest

from runner import Config
from runner.experiment.experiment import Experiment
from tests.tools import DATA, config_of

ROOT = Path(__file__).parents[1]
MODELS = sorted(path.stem for path in ROOT.glob("models/*.yaml"))
PARAMETERS = {
    "alexnet": 61_100_840,
    "mobilenet_v1": 4_231_976,
    "mobilenet_v2": 3_504_872,
    "resnet18": 11_689_512,
    "resnet50": 25_557_032,
    "squeezenet": 1_235_496,
    "vgg16": 138_357_544,
}
MACS = {"resnet18": 1_814_073_344, "resnet50": 4_089_184_256}


def experiment_of(name, classes=1000):
    config = Config(f"{name}.yaml", "dataset.name=none", f"dataset.task.num_classes={classes}")
    config["dataset.task.default_preprocess.shape"] = {"height": 32, "width": 32, "channels": 3}
    return Experiment(config)


def parameters_of(experiment):
    return sum(math.prod(each.shape) for each in experiment.parameters.values() if each.trainable)


def macs_of(network):
    return sum(cost.macs for cost in map(network.cost, network.nodes) if cost)


@pytest.mark.parametrize("name", PARAMETERS)
def test_parameters_are_as_published(name):
    assert parameters_of(experiment_of(name)) == PARAMETERS[name]


@pytest.mark.parametrize("name", MACS)
def test_macs_are_as_published(name):
    assert macs_of(experiment_of(name).network) == MACS[name]


def test_tiny_yolo_on_voc_is_as_published():
    assert parameters_of(Experiment(Config("tiny_yolo.yaml", "voc.yaml"))) == 15_861_773


@pytest.mark.parametrize(("model", "dataset"), [("cifarnet", "cifar10"), ("tiny_yolo", "voc")])
def test_the_variables_are_mayos(model, dataset):
    expected = json.loads((DATA / "zoo.json").read_text())[model]
    experiment = Experiment(Config(f"{model}.yaml", f"{dataset}.yaml"))
    found = {"macs": macs_of(experiment.network), "trainable": {}, "nontrainable": {}}
    for name, each in experiment.parameters.items():
        found["trainable" if each.trainable else "nontrainable"][name] = list(each.shape)
    assert found == expected


@pytest.mark.parametrize(("name", "count"), [("resnet20", 9), ("mobilenet_v2", 10)])
def test_shortcuts_which_no_count_would_miss_are_there(name, count):
    assert sum(len(node.inputs) == 2 for node in experiment_of(name).network.nodes) == count


@pytest.mark.parametrize("name", MODELS)
def test_every_model_builds_without_warnings(name, cli):
    data = "voc.yaml" if "yolo" in name or name == "detector" else "digits.yaml"
    data = "masks.yaml dataset.task.num_classes=5" if name == "segmenter" else data
    assert cli(f"{name}.yaml {data} info").err == ""


@pytest.mark.parametrize(
    ("head", "data", "shape"),
    [("detector", "boxes", (1063, 9)), ("segmenter", "masks", (76, 166, 5))],
)
@pytest.mark.parametrize("backbone", ["timm_resnet50", "hf_resnet50"])
def test_an_import_swaps_the_backbone_at_any_size(backbone, head, data, shape):
    text = f"_import: [{backbone}.yaml, parts/{head}_head.yaml, {data}.yaml]"
    size = "dataset.task={num_classes: 5, preprocess.shape: {height: 150, width: 330}}"
    network = Experiment(config_of(text, size)).network
    assert network.output_shape("output") == shape
    assert network.shapes[f"{head}/stage4/block2/relu"] == (5, 11, 2048)


def test_the_table_in_the_docs_is_true():
    page = (ROOT / "docs/networks.md").read_text().replace(",", "")
    rows = re.findall(r"^\| `(\w+)\.yaml` \| (\w+) \| (\d+) \| (\d+) \| (\d+) \|$", page, re.M)
    assert rows
    for name, shape, classes, *counts in rows:
        experiment = experiment_of(name, classes)
        network = experiment.network
        assert shape == "x".join(map(str, network.shapes["input"])), name
        assert list(map(int, counts)) == [parameters_of(experiment), macs_of(network)], name
