import json
import re
from pathlib import Path

import numpy as np
import pytest
from tensorflow.python.eager import context

from runner import Config, Train
from runner.checkpoint import formats
from runner.checkpoint.formats import packed
from runner.experiment.experiment import Experiment
from runner.export.formats import SavedModel, TfLite
from runner.export.session import Export
from runner.export.summary import Difference, Summary
from runner.lazy import tf
from runner.net.layers.simple import Dropout
from tests.tools import assert_same_arrays


def difference(result):
    return float(re.search(r"within (\S+) of", result.out)[1])


def test_a_saved_model_is_the_averaged_network_at_any_batch_size(cli, tiny):
    Path("names.txt").write_text("a\nb\nc")
    line = "tiny.yaml dataset.path.labels=names.txt train.ema=true"
    top1 = cli(f"{line} train eval export-model").out.split()[1]
    (notes := Path("exports/tiny_saved_model/notes.txt")).write_text("mine")
    assert "warning" not in cli(f"{line} export-model").err
    assert notes.read_text() == "mine"
    serve = tf.saved_model.load("exports/tiny_saved_model").signatures["serving_default"]
    with np.load("blobs.npz") as data:
        outputs = serve(images=tf.constant(data["x_val"][..., None] / 255, tf.float32))["outputs"]
        assert f"{(np.argmax(outputs, 1) == data['y_val']).mean():.2%}" == top1
    about = json.loads(Path("exports/tiny_saved_model/assets.extra/runner.json").read_text())
    assert (about["classes"], about["input"]["shape"]) == (list("abc"), [6, 6, 1])


@pytest.mark.parametrize("words", ["", "int8.yaml overriders-update"])
@pytest.mark.grappler(False)
def test_int8(cli, tiny, words):
    result = cli(f"tiny.yaml train {words} export.format=tflite export.int8=true export-model")
    assert 0 < difference(result) < 0.2
    assert "leave out" not in result.err


@pytest.mark.grappler(False)
def test_int8_is_not_calibrated_on_an_outlier(cli, tiny):
    data = dict(np.load("blobs.npz"))
    data |= {name: np.float32(data[name] / 255) for name in ("x_train", "x_val")}
    data["x_train"][7, 0, 0] = 5000
    np.savez("blobs.npz", **data)
    result = cli(
        "tiny.yaml system.checkpoint.load= export.format=tflite export.int8=true export-model"
    )
    assert re.search(r"leave out 1 of 40 examples.*blobs.npz\D*7", result.err)
    assert 0 < difference(result) < 0.05


def test_the_summary_gives_a_scale_and_no_factor_of_one():
    differences = {"outputs": Difference.between(np.array([1, -48.0]), np.array([1, -50.0]))}
    text = str(Summary(Path("a"), 1000, 1, 1000, 4100, differences))
    assert "within 2 of the session's, which is 4.00% of their largest value" in text
    assert text.endswith("4.0x below float32\nreal size: 4,100 bytes, about the same as float32")


@pytest.mark.grappler(False)
def test_a_packed_file_loads_with_or_without_its_overriders(cli, tiny):
    methods = "prune.yaml fixed_point.yaml"
    line = f"tiny.yaml train {methods} overriders-update eval export.format=packed export-model"
    scores, *_, real = cli(line).out.splitlines()
    assert f"real size: {Path('exports/tiny.packed.hdf5').stat().st_size:,} bytes" in real
    for words in ("", methods):
        result = cli(f"tiny.yaml {words} system.checkpoint.load=exports/tiny.packed.hdf5 eval")
        assert result.out.splitlines()[0] == scores and "warning" not in result.err


def examples():
    random = np.random.RandomState(0)
    dense, steps = np.float32(random.randn(40, 50)), np.float32(random.rand(50) + 0.5)
    levels = np.r_[random.randint(-127, 128, (39, 50)), np.full((1, 50), 127)]
    return {
        "dense": dense,
        "sparse": np.float32(random.randint(1, 9, 100_000) * (random.rand(100_000) < 0.003)),
        "shared": np.sign(dense),
        "channels": np.float32(levels) * steps,
        "zeros": np.zeros(7, np.float32),
        "flag": np.array(True),
    }


def test_packing_is_exact_and_small():
    packed.write(Path("all"), examples(), {"classes": []})
    assert_same_arrays(dict(formats.read(Path("all")).arrays()), examples())
    assert Path("all").stat().st_size < 8000 + 600 + 250 + 2200 + 3500


@pytest.mark.parametrize("name", ["tflite", "onnx"])
@pytest.mark.grappler(False)
def test_what_a_format_cannot_express_is_named(cli, tiny, monkeypatch, name):
    monkeypatch.setattr(Dropout, "apply", lambda layer, context, x: tf.math.bessel_i0e(x))
    line = f"tiny.yaml system.checkpoint.load= export.format={name} export-model"
    assert "tiny.yaml:13: layer 'tiny/drop' cannot be exported" in cli(line, status=2).err
    assert not list(Path("exports").iterdir())


@pytest.mark.grappler(False)
def test_an_export_that_disagrees_is_not_kept(cli, tiny, monkeypatch):
    with Train(Config("tiny.yaml")) as session:
        session.train()
    monkeypatch.setattr(TfLite, "run", lambda *arguments: {"outputs": np.zeros((8, 3))})
    assert "off the session's" in cli("tiny.yaml export.format=tflite export-model", status=1).err
    assert not list(Path("exports").iterdir())
    assert "holds other things" in cli("tiny.yaml export.path=. export-model", status=2).err


@pytest.mark.grappler(False)
def test_an_export_replaces_a_link_and_not_what_it_leads_to(cli, tiny):
    Path("earlier").write_text("kept")
    Path("newest").symlink_to("earlier")
    cli("tiny.yaml system.checkpoint.load= export.format=packed export.path=newest export-model")
    assert (Path("earlier").read_text(), Path("newest").is_symlink()) == ("kept", False)


def test_both_sides_of_the_check_are_pinned_to_the_cpu(tiny, monkeypatch):
    run, places = SavedModel.run, []

    def watched(*arguments):
        places.append(context.context().device_name)
        return run(*arguments)

    monkeypatch.setattr(SavedModel, "run", watched)
    config = Config("tiny.yaml", "system.checkpoint.load=null", "export.format=saved_model")
    with Export(Experiment.of(config)) as session:
        session.export()
        ops = session._expected["outputs"].graph.get_operations()
    assert {op.device for op in ops if op.type in ("Conv2D", "MatMul")} == {"/device:CPU:0"}
    assert [place[-5:] for place in places] == ["CPU:0"]
