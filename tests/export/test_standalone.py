import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import runner
from runner.data.classes import Classes
from runner.data.preprocess import ImageShape, Moment, Recipe, crops, geometry, resampling
from runner.data.preprocess.draws import Draws
from runner.export import runtimes
from runner.lazy import tf
from runner.tasks.detection.detect import Detect
from runner.tasks.multilabel import Multilabel
from tests import scenes
from tests.test_docs import blocks

pytestmark = [pytest.mark.grappler(False), pytest.mark.filterwarnings("ignore:.*tf.lite")]

STEPS = "dataset.task.preprocess.validate"
FRESH = "tiny.yaml system.checkpoint.load= export.preprocess=true"


def noise(*shape):
    return np.random.RandomState(0).randint(0, 256, shape, np.uint8)


@pytest.mark.parametrize("method", ["bilinear", "bicubic"])
@pytest.mark.parametrize(
    ("old", "new"), [((97, 211), (23, 50)), ((5, 7), (33, 41)), ((1, 300), (3, 17))]
)
def test_resizing_gives_pillows_pixels(method, old, new):
    image = noise(*old, 3)
    expected = Image.fromarray(image).resize(new[::-1], Image.Resampling[method.upper()])
    found = resampling.resampled_portably(tf.constant(image[None]), new, method)[0]
    errors = abs(np.round(255 * found) - np.asarray(expected))
    assert errors.max() <= 1 and errors.mean() < 0.02


@pytest.mark.parametrize("fraction", [0.875, 0.9, 0.7, 0.123456789])
def test_a_central_crop_has_the_same_margins_without_double_precision(fraction):
    step = crops.CentralCrop(fraction=fraction)
    sides = [*range(1, 41), 100, 180, 1000, 4032]
    found = [int(step._margin_in_integers(tf.constant(side))) for side in sides]
    assert found == step._margin(tf.constant(sides)).numpy().tolist()


def test_resizing_after_another_step_is_not_rounded():
    steps = crops.CentralCrop(), geometry.Resize(antialias=True, method="bicubic", fill=True)
    recipe = Recipe(steps, ImageShape(height=9, width=7, channels=3), Moment())
    image, positions = tf.constant(noise(1, 31, 45, 3)), tf.zeros([1], tf.int64)
    expected, _ = recipe.apply(image, Draws(0, positions), positions)
    np.testing.assert_allclose(recipe.exported(image)[0], expected, atol=1e-5)


def test_the_docs_run_each_format_alone_and_get_what_test_does(cli, tiny, capsys):
    Image.fromarray(noise(45, 29)).save("photo.png")
    Path("names.txt").write_text("a\nb\nc")
    command = next(each for each in blocks("docs/shrinking.md", "sh") if "preprocess" in each)
    cli(
        "tiny.yaml model.name=lenet5 system.checkpoint.load= dataset.path.labels=names.txt",
        f"{STEPS}=[{{type: resize_short, size: 7, method: bicubic}}, center_crop]",
        "dataset.task.preprocess.final_gpu=standardize_image",
        *["system.search_path.run.inputs=photo.png", "test"],
        *command.split()[3:],
    )
    (row,) = csv.DictReader(Path("runs/lenet5/outputs/predictions.csv").read_text().splitlines())
    start, *endings = blocks("docs/shrinking.md", "python")
    programs = [start + each for each in endings]
    assert len(programs) == 3 and not any("import runner" in each for each in programs)
    for program in programs:
        exec(program, {})
        name, probability = capsys.readouterr().out.split()
        assert name == row["class"]
        assert float(probability) == pytest.approx(float(row["probability"]), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "model", "steps"),
    [
        ("tflite", scenes.SPOT, "[central_crop, {type: crop_or_pad, height: 50, width: 26}]"),
        ("onnx", scenes.SPOT, "[central_crop, {type: crop_or_pad, height: 50, width: 26}]"),
        ("tflite", scenes.PYRAMID, "letterbox"),
        ("onnx", scenes.PYRAMID, "letterbox"),
    ],
    ids=["yolo-tflite", "yolo-onnx", "pyramid-tflite", "pyramid-onnx"],
)
def test_a_detectors_file_gives_the_boxes_of_test(cli, name, model, steps):
    Path("spot.yaml").write_text(model)
    least = 0.25 if model == scenes.SPOT else 0.01
    scenes.write_coco(count=6)
    words = [
        *("spot.yaml", "system.checkpoint.load=", "system.search_path.run.inputs=scenes"),
        f"{STEPS}={steps}",
        f"dataset.task={{score_threshold: {least}, nms_max_boxes: 5, nms_iou_threshold: 0.2}}",
        f"export={{format: {name}, preprocess: true, path: file}}",
    ]
    results = runner.run(*words, "test", "export-model")
    file = runtimes.load(Path("file"))
    for path, expected in results["test"].items():
        found = file({"image": np.asarray(Image.open(path))})
        assert [scenes.NAMES[k] for k in found["classes"]] == [x["class"] for x in expected] != []
        numbers = [[x[k] for k in ("xmin", "ymin", "xmax", "ymax", "score")] for x in expected]
        np.testing.assert_allclose(np.c_[found["boxes"], found["scores"]], numbers, atol=0.01)
    scored = cli("", *words, "eval.model=file", "eval")
    assert "\nmAP: " in scored.out and "loss" not in scored.out
    assert f"file gives at most 5 boxes, of a score of at least {least}" in scored.err


def test_final_outputs_are_judged_as_the_predictions_that_they_come_from():
    window, size = tf.constant([0.0, 0, 1, 1]), tf.constant([20, 50])
    slots = np.float32([[[0.1, 0.2, 0.5, 0.9, 0, 0.8], [0.6, 0.1, 0.9, 0.3, 0.4, 0]]])
    for task, given in ((Multilabel(), np.float32([[-3, 0.5]])), (Detect(), slots)):
        final = task.finalize({"output": tf.constant(given)}, window, size)
        assert sorted(final) == sorted(task.final_names)
        back = task.from_final({k: x.numpy() for k, x in final.items()}, (20, 50), Classes(2))
        np.testing.assert_allclose(back["output"], given, atol=1e-5)


def test_int8_goes_between_float_ends_and_refuses_too_small_an_image(cli, tiny):
    line = f"tiny.yaml train eval {STEPS}=center_crop export.preprocess=true export.int8=true"
    out = cli(
        f"{line} export.format=tflite export-model eval.model=exports/tiny.int8.tflite eval"
    ).out
    own, files = (float(x.split()[1][:-1]) for x in out.splitlines() if x.startswith("top1"))
    assert abs(own - files) < 5 and out.count("loss: ") == 1
    assert json.loads(Path("exports/tiny.int8.tflite.json").read_text())["inputs"] == {
        "image": [None, None, 1]
    }
    with pytest.raises(RuntimeError):
        runtimes.load(Path("exports/tiny.int8.tflite"))({"image": noise(5, 9, 1)})


def test_what_cannot_be_exported_is_refused_with_its_place(cli, tiny, monkeypatch):
    error = cli(f"{FRESH} {STEPS}=random_flip export-model", status=2).err
    assert f"{STEPS}=random_flip" in error and "'random_flip' cannot be exported" in error
    assert "only weights" in cli(f"{FRESH} export.format=packed export-model", status=2).err
    monkeypatch.setattr(
        crops.CropOrPad, "apply", lambda step, x, stage: tf.math.bessel_i0e(tf.cast(x, tf.float32))
    )
    error = cli(f"{FRESH} {STEPS}=crop_or_pad export.format=tflite export-model", status=2).err
    assert "'crop_or_pad' cannot be exported: that format has no op BesselI0e" in error


def test_a_file_whose_preprocessing_is_off_is_not_kept(cli, tiny, monkeypatch):
    monkeypatch.setattr(resampling, "_filter", lambda distances, _: tf.maximum(1 - distances, 0))
    steps = f"{STEPS}={{type: resize, size: [6, 6], method: bicubic}}"
    error = cli(f"{FRESH} export.format=tflite", steps, "export-model", status=1).err
    assert "preprocessing is off the session's" in error
    assert not list(Path("exports").iterdir())
