import base64
import io
import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image
from scipy.special import log_softmax
from sklearn.metrics import jaccard_score

import runner
from runner.experiment.experiment import Experiment
from runner.export import runtimes
from runner.lazy import tf
from runner.tasks import logit_maps
from runner.tasks.measures import pixels
from tests import scenes
from tests.tools import assert_same_arrays, latest, once

PAINT = """\
_import: masks.yaml
dataset:
    path: {train: streets, validate: streets}
    task.preprocess:
        shape: {height: 20, width: 16, channels: 3}
        train: [{type: random_zoom, scale: [0.8, 1.2]}, random_flip]
        validate: letterbox
model:
    name: paint
    layers:
        conv: {type: convolution, kernel_size: 4, stride: 4, num_outputs: 16}
        head:
            type: transposed_convolution
            kernel_size: 4
            num_outputs: $(dataset.task.num_classes)
            activation_fn: null
    graph: {from: input, with: [conv, head], to: output}
system: {max_epochs: 2, search_path.run.inputs: streets/images, checkpoint.save.interval: 0}
train: {optimizer: adam, learning_rate: 0.02}
"""
OUTPUTS = Path("runs/paint/outputs")


@pytest.fixture(autouse=True)
def _streets():
    Path("paint.yaml").write_text(PAINT)
    scenes.write_masks()


def trained(*words):
    folder = f"run{len(list(Path().glob('run*')))}"
    runner.run("paint.yaml", f"system.search_path.checkpoint={folder}", *words, "train")
    return dict(latest(folder).arrays())


def learn():
    runner.run("paint.yaml", "system.max_epochs=20", "train", "test")


def masks_in(folder):
    return [np.asarray(Image.open(path)) for path in sorted(Path(folder).glob("*.png"))]


def ious_of(found):
    true = masks_in("streets/masks")
    assert [each.shape for each in found] == [each.shape for each in true]
    true, found = (np.concatenate([each.ravel() for each in x]) for x in (true, found))
    return jaccard_score(true[true < 255], found[true < 255], labels=[0, 1, 2], average=None)


def test_eval_prints_what_scikit_learn_makes_of_the_masks_that_test_writes(cli):
    once(learn)
    result = cli("paint.yaml system.batch_size_per_gpu=5 eval")
    expected, lines = ious_of(masks_in(OUTPUTS / "masks")), result.out.splitlines()
    assert 0.6 < expected.mean() < 0.99
    assert [x for x in lines if x.startswith("mIoU")] == [
        f"mIoU: {expected.mean():.2%} [24 images]"
    ]
    for name, value in zip(("ground", *scenes.NAMES), expected, strict=True):
        assert f"{name} {value:.2%}" in " ".join(result.out.split())
    assert "mIoU is the mean over 3 of the 4 classes" in result.err
    shares = yaml.safe_load((OUTPUTS / "predictions.yaml").read_text())["streets/images/01.png"]
    assert shares["ground"] == pytest.approx((masks_in(OUTPUTS / "masks")[1] == 0).mean(), abs=1e-6)


@pytest.mark.grappler(False)
def test_data_info_test_and_report_draw_overlays(cli):
    def tinted_share(picture):
        """The ground is nearly black, and the tint of its label is red."""
        red, green, blue = np.asarray(picture.convert("RGB"), int).T
        return ((abs(red - 135) < 20) & (abs(green - 55) < 20) & (abs(blue - 55) < 20)).mean()

    once(learn)
    cli("paint.yaml eval report data-info")
    mistake = json.loads(Path("checkpoints/paint/streets/eval.json").read_text())["mistakes"][0]
    assert "taken for" in mistake["caption"]
    assert mistake["png"] in Path("report.html").read_text()
    files = OUTPUTS / "overlays/01.png", "plots/paint/streets/batch.png"
    for file in (*files, io.BytesIO(base64.b64decode(mistake["png"]))):
        assert tinted_share(Image.open(file)) > 0.1


@pytest.mark.filterwarnings("ignore:.*tf.lite.Interpreter")
@pytest.mark.parametrize("name", ["saved_model", "tflite", "onnx"])
@pytest.mark.grappler(False)
def test_a_file_that_preprocesses_gives_the_masks_of_test(name):
    once(learn)
    words = "paint.yaml", f"export={{format: {name}, preprocess: true}}"
    path = runner.run(*words, "export-model")["export-model"]
    file = runtimes.load(Path(path))
    found = [file({"image": image})["mask"] for image in masks_in("streets/images")]
    pairs = zip(found, masks_in(OUTPUTS / "masks"), strict=True)
    assert np.mean([(own == expected).mean() for own, expected in pairs]) > 0.999
    if name == "onnx":
        scores = runner.run("paint.yaml", f"eval.model={path}", "eval")["eval"]
        assert scores.metrics["mIoU"] == pytest.approx(ious_of(found).mean())


@pytest.mark.filterwarnings("ignore:.*tf.lite.Interpreter")
@pytest.mark.grappler(False)
def test_it_is_shrunk_and_scored_from_an_int8_file(monkeypatch):
    monkeypatch.setattr("runner.compress.shrink.survey.BATCHES", 1)
    once(learn)
    words = "shrink={macs: 0.75, epochs: 4}", "export={format: tflite, int8: true}"
    found = runner.run("paint.yaml", *words, "shrink", "eval", "export-model")
    line = "paint.yaml", "model=", "shrunk.yaml", f"eval.model={found['export-model']}", "eval"
    own, files = found["eval"].metrics["mIoU"], runner.run(*line)["eval"].metrics["mIoU"]
    assert own > 0.55
    assert files == pytest.approx(own, abs=0.02)


def test_two_towers_equal_one():
    plain = "train.optimizer=sgd", "system.max_steps=3"
    halves = "system.num_gpus=2", "system.batch_size_per_gpu=4"
    assert_same_arrays(trained(*plain, *halves), trained(*plain), 1e-5)


@pytest.mark.grappler(False)
def test_a_resumed_run_is_the_unbroken_one(cli, killed):
    words = "paint.yaml", "system.checkpoint.save.interval=1", "train.mixup=0.2"
    killed(4, *words, "train")
    assert "step 3" in cli(*words, "train").err
    assert_same_arrays(dict(latest("checkpoints/paint/streets").arrays()), trained(*words[1:]))


@pytest.mark.grappler(False)
def test_a_bad_image_is_skipped_and_frozen_layers_are_kept(cli):
    Path("streets/images/03.png").write_bytes(b"")
    words = "dataset.skip_bad=true train.freeze=conv train.eval_interval=1"
    result = cli(f"paint.yaml {words} train eval")
    assert "Running the frozen layers once" in result.err
    score = result.out.splitlines()[0]
    assert score.endswith("[23 images]")
    assert f"epoch 2, validation {score}" in result.err


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_the_loss_is_cross_entropy_and_dice_on_the_pixels_that_count(smoothing):
    random, task = np.random.default_rng(0), Experiment(runner.Config("paint.yaml")).task
    logits, labels = random.normal(size=(2, 5, 4, 4)), random.integers(-1, 9, (2, 20, 16))
    labels = np.minimum(labels, 2)
    labels[1] = -1
    fields = {"pixel labels": tf.constant(labels)}
    found = task.losses({"output": tf.constant(logits, tf.float32)}, fields, smoothing)
    counts = labels[0] >= 0
    logs = log_softmax(tf.image.resize(logits[0], (20, 16)).numpy()[counts], axis=1)
    chances, wanted = np.exp(logs), np.eye(4)[labels[0][counts]]
    entropies = -((wanted * (1 - smoothing) + smoothing / 4) * logs).sum(axis=1)
    entropy = np.average(entropies, weights=(wanted @ wanted.sum(0)) ** -0.5)
    dice = 1 - 2 * (chances * wanted).sum(0) / (chances + wanted).sum(0)
    np.testing.assert_allclose(found, [entropy + dice[:3].mean(), 0], rtol=1e-4)


def test_logits_are_led_back_through_padding_and_a_mirror(monkeypatch):
    monkeypatch.setattr(logit_maps, "_MOST_VALUES", 100)
    logits = np.random.default_rng(0).normal(size=(6, 5, 3)).astype(np.float32)
    expected = tf.image.resize(logits, (24, 15)).numpy().argmax(2)[4:20, ::-1]
    window = np.float32([-0.25, 1, 1.25, 0])
    assert (logit_maps.labels(logits, window, (16, 15)) == expected).all()


def test_a_sample_of_images_has_the_mean_of_its_copies():
    random = np.random.default_rng(0)
    images = [pixels.confusion(*random.integers((-1, 0), (n, 4), (9, 2)).T) for n in (2, 3, 4)]
    weights = np.array([[2, 0], [1, 1], [0, 3]], np.uint8)
    copies = ([images[k] for k in np.repeat(range(3), each)] for each in weights.T)
    expected = [np.nanmean(pixels.ious(each)) for each in copies]
    assert pixels.sampled_means(images, weights) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("word", "message"),
    [
        (
            "model.layers.head.num_outputs=2",
            "gives N x 10 x 8 x 2, and the task needs N x 10 x 8 x 4",
        ),
        ("dataset.task.preprocess.validate={type: random_rotation, degrees: 9}", "turns or shears"),
        ("dataset.task.background_class.use=true", "a class like any other"),
        ("train.cutmix=1", "hides part of each image"),
    ],
)
def test_mistakes(cli, word, message):
    assert message in cli("paint.yaml", word, "train", status=2).err


@pytest.mark.grappler(False)
def test_scoring_a_crop_gets_a_warning(cli):
    line = "paint.yaml system.checkpoint.load="
    assert "cuts off" not in cli(f"{line} eval").err
    assert "cuts off" in cli(f"{line} dataset.task.preprocess.validate=central_crop eval").err
