import json
import re
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

import runner
from runner.experiment.experiment import Experiment
from runner.export.formats import EXPORTERS
from runner.lazy import tf
from tests import scenes
from tests.tools import assert_same_arrays, latest, once

RUN = Path("checkpoints/spot/scenes")
INPUTS = "system.search_path.run.inputs=scenes"


@pytest.fixture(autouse=True)
def truth():
    Path("spot.yaml").write_text(scenes.SPOT)
    return scenes.write_coco()


def trained(*words):
    folder = f"run{len(list(Path().glob('run*')))}"
    runner.run("spot.yaml", f"system.search_path.checkpoint={folder}", *words, "train")
    return dict(latest(folder).arrays())


def precisions_of(predictions, truth):
    detections = [
        {"image_id": int(Path(path).stem), "category_id": 9 + scenes.NAMES.index(each["class"])}
        | {"bbox": [x := each["xmin"], y := each["ymin"], each["xmax"] - x, each["ymax"] - y]}
        | {"score": each["score"]}
        for path, found in predictions.items()
        for each in found
    ]
    return scenes.pycocotools_precisions(truth, detections)


def score_of(predictions, truth):
    return precisions_of(predictions, truth)[0].mean()


@pytest.fixture(params=[scenes.SPOT, scenes.PYRAMID], ids=["yolo", "pyramid"])
def either_kind(request, truth):
    Path("spot.yaml").write_text(request.param)


@pytest.mark.filterwarnings("ignore:.*tf.lite.Interpreter")
def test_it_learns_and_eval_scores_the_boxes_that_test_writes(truth):
    every_box = "dataset.task={score_threshold: 0.001, nms_max_boxes: 100}"
    for epochs, least, most in ((12, 0.05, 0.9), (60, 0.9, 1)):
        words = f"system.max_epochs={epochs}", "system.checkpoint.save.interval=0", INPUTS
        results = runner.run("spot.yaml", *words, every_box, "train", "eval", "test")
        found = results["eval"].metrics["mAP"]
        assert least < found <= most
        assert found == pytest.approx(score_of(results["test"], truth), abs=1e-3)
    outputs = Path("runs/spot/outputs")
    assert yaml.safe_load((outputs / "predictions.yaml").read_text()) == results["test"]
    assert sorted(path.name for path in outputs.glob("detect/*")) == [
        f"{index:02}.png" for index in range(24)
    ]

    int8 = "export={format: tflite, int8: true}"
    path = runner.run("spot.yaml", int8, "export-model")["export-model"]
    scores = runner.run("spot.yaml", f"eval.model={path}", "eval")["eval"]
    assert scores.metrics["mAP"] > found - 0.1
    assert list(scores.with_further) == ["mAP", "coco_mAP"]

    # Boxes are in the pixels of the file, whatever the steps have done to it.
    steps = "dataset.task.preprocess.test=[random_flip, {type: crop_or_pad, height: 28, width: 30}]"
    found = runner.run("spot.yaml", INPUTS, steps, "system.batch_size_per_gpu=5", "test")["test"]
    assert score_of(found, truth) > 0.7
    assert found["scenes/00.png"] == []
    left, top, bottom = map(found["scenes/01.png"][0].get, ("xmin", "ymin", "ymax"))
    picture = np.asarray(Image.open(outputs / "detect/01.png"))
    factor = len(picture) // scenes.HEIGHT
    assert picture[int(factor * (top + bottom) / 2), int(factor * left) + 1].min() > 80


def test_without_anchors_it_learns_and_eval_prints_what_pycocotools_makes_of_test(cli, truth):
    Path("spot.yaml").write_text(scenes.PYRAMID)
    every_box = "dataset.task={score_threshold: 0.001, nms_max_boxes: 100}"
    line = f"spot.yaml system.max_epochs=40 system.checkpoint.save.interval=0 {INPUTS}"
    printed = cli(line, every_box, "train", "eval", "test").out
    found = yaml.safe_load(Path("runs/spot/outputs/predictions.yaml").read_text())
    expected = 100 * precisions_of(found, truth)
    assert 30 < expected.mean() < 85 < expected[0].mean()
    assert len(re.findall("^mAP", printed, re.M)) == 1
    for pattern, wanted in (
        (r"^mAP: (\S+)%", [expected[0].mean()]),
        (r"coco_mAP: (\S+)%", [expected.mean()]),
        (r"green +(\S+)% +(\S+)%", [expected[0, 0], expected[:, 0].mean()]),
        (r"red +(\S+)% +(\S+)%", [expected[0, 1], expected[:, 1].mean()]),
    ):
        figures = re.search(pattern, printed, re.M).groups()
        assert list(map(float, figures)) == pytest.approx(wanted, abs=0.3)


@pytest.mark.grappler(False)
def test_a_crowded_image_keeps_its_boxes_or_gets_a_warning(cli):
    assert Experiment(runner.Config("detector.yaml", "boxes.yaml")).task.nms_max_boxes == 300
    line = f"spot.yaml system.checkpoint.load= {INPUTS} dataset.task.score_threshold=0"
    assert "nms_max_boxes" not in cli(line, "test").err
    assert "some image has 3 boxes" in cli(line, "dataset.task.nms_max_boxes=3", "test").err


@pytest.mark.grappler(False)
def test_images_of_one_stem_each_get_a_picture(cli):
    Path("in").mkdir()
    for name, width in (("a.jpg", 500), ("a.png", 600), ("A.bmp", 700)):
        Image.new("L", (width, 9)).save(f"in/{name}")
    cli("spot.yaml system.checkpoint.load= system.search_path.run.inputs=in test")
    widths = {path.name: Image.open(path).width for path in Path("runs").rglob("*.png")}
    assert widths == {"A.png": 700, "a.jpg.png": 500, "a.png.png": 600}


@pytest.mark.parametrize(
    "words",
    [
        "system.num_gpus=2 system.batch_size_per_gpu=4",
        "train.accumulate=2 system.batch_size_per_gpu=4",
        "train.recompute=conv system.xla=true",
    ],
)
def test_splitting_the_batch_keeps_the_loss(words, either_kind):
    plain = "train.optimizer=sgd", "system.max_steps=3", "dataset.task.preprocess.train=[]"
    expected = once(trained, *plain)
    assert_same_arrays(trained(*plain, *words.split()), expected, 1e-5)


@pytest.mark.grappler(False)
def test_a_resumed_run_is_the_unbroken_one(cli, killed, either_kind):
    words = [
        "dataset.task.preprocess.train=[distort_bbox,random_zoom,random_flip]",
        "train.mixup=0.2",
    ]
    killed(4, "spot.yaml", *words, "train")
    assert "step 3" in cli("spot.yaml", *words, "train").err
    assert_same_arrays(dict(latest(RUN).arrays()), trained(*words))


@pytest.mark.grappler(False)
def test_the_other_actions(cli):
    cli("spot.yaml prune.yaml int8.yaml train.eval_interval=1 train overriders-update eval-all")
    assert Path("eval_all.csv").read_text().startswith("epoch,mAP\n1,0.")
    result = cli("spot.yaml eval report data-info")
    assert result.out.startswith("mAP: ")
    page = Path("report.html").read_text()
    assert all(text in page for text in ("validation mAP", "By class", "missed ", ">green<"))
    counts = np.bincount([thing[0] for _, things in scenes.scenes() for thing in things])
    assert f"1 red {counts[1]} {counts[1]}" in " ".join(result.out.split())
    assert Path("plots/spot/scenes/batch.png").exists()
    cli("spot.yaml system.plot.parameters=false system.plot.wiring=false plot")
    assert Path("plots/spot/scenes/0/input.png").exists()


@pytest.mark.parametrize("name", EXPORTERS)
@pytest.mark.grappler(False)
def test_an_export_gives_boxes(cli, name):
    cli(f"spot.yaml system.checkpoint.load= export.format={name} export-model")
    path = f"exports/spot{EXPORTERS[name].suffix}"
    assert json.loads(Path(f"{path}.json").read_text())["task"]["nms_iou_threshold"] == 0.5
    if name == "saved_model":
        outputs = tf.saved_model.load(path).serve(tf.zeros([3, 16, 16, 3]))["outputs"]
        assert outputs.shape == (3, 8, 6)
        np.testing.assert_allclose(outputs[0, 0], [0.05, 0.1, 0.45, 0.4, 0.25, 0.25], atol=1e-6)


@pytest.mark.grappler(False)
def test_mayos_names_and_records_train_as_the_annotations_do():
    scenes.write_records()
    task = "{type: mayo.task.image.YOLOv2, num_classes: 3, background_class: {has: true}}"
    paths = "dataset.path={train: scenes.tfrecord, validate: scenes.tfrecord}"
    assert_same_arrays(trained(f"dataset.task={task}", paths), trained(), 1e-5)


@pytest.mark.grappler(False)
def test_a_background_output_is_never_reported():
    words = "dataset.task.background_class.use=true", "dataset.task.score_threshold=0", INPUTS
    found = runner.run("spot.yaml", "system.checkpoint.load=", *words, "test")["test"]
    assert {each["class"] for boxes in found.values() for each in boxes} == set(scenes.NAMES)


def test_a_head_may_be_a_plain_number(cli):
    assert cli("spot.yaml model.layers.head.num_outputs=14 info").err == ""


def test_an_output_of_the_wrong_shape_is_named(cli):
    error = cli("spot.yaml dataset.task.num_cells=4 train", status=2).err
    assert "spot.yaml:14: layer 'spot/head' gives N x 2 x 2 x 14, and the task needs N x 4" in error
