"""The worked example of the docs, installed as its users would."""

import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import runner
from runner.config import plugins
from runner.lazy import tf
from tests.test_docs import ROOT, blocks
from tests.tools import assert_same_arrays, latest

pytestmark = pytest.mark.grappler(False)

EXAMPLE = ROOT / "examples/regression"


@pytest.fixture(autouse=True)
def _waves():
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True)
    runpy.run_path("make_waves.py")


def test_the_docs_show_its_entry_point_as_it_is():
    assert blocks("docs/plugins.md", "toml")[0] in (EXAMPLE / "pyproject.toml").read_text()


def test_it_installs_and_learns(cli, monkeypatch):
    offline = ["--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    command = [sys.executable, "-m", "pip", "install", "-q", *offline, "--target=site", "."]
    subprocess.run(command, check=True)
    Path("runner_regression.py").unlink()
    assert "unknown task 'regress'" in cli("waves.yaml check", status=2).err
    monkeypatch.syspath_prepend(Path("site").absolute())
    plugins.load_installed.cache_clear()

    result = cli("waves.yaml train eval eval-all report export-model data-info")
    assert "Plug-ins:\n  fourier_features  (layer type) Sines and" in cli("--help").out
    data, serve = np.load("waves.npz"), tf.saved_model.load("exports/ripple_saved_model").serve
    outputs = serve(np.float32(data["x_val"][:, None, None]))["outputs"].numpy()
    squared = np.mean((outputs[:, 0] - data["y_val"]) ** 2)
    metrics = json.loads(Path("checkpoints/ripple/waves/eval.json").read_text())["metrics"]
    expected = {"r2": 1 - squared / data["y_val"].var(), "rms_error": squared**0.5}
    assert metrics == pytest.approx(expected, rel=1e-3)
    assert metrics["r2"] > 0.95
    assert result.out.startswith("r2: {r2:.2%}, rms_error: {rms_error:#.4g} [500".format(**metrics))


def test_it_resumes_and_splits_over_towers_with_an_overrider_on_its_layer(cli, killed):
    line = "--allow-code runner_regression.py waves.yaml system.max_epochs=1 prune.yaml"
    line += " system.batch_size_per_gpu=500 system.checkpoint.save.interval=0.5"
    killed(3, f"{line} train")
    cli(f"{line} train")
    towers = "system.num_gpus=2 system.batch_size_per_gpu=250 system.search_path.checkpoint=b"
    cli(f"{line} {towers} train")
    resumed = dict(latest("checkpoints/ripple/waves").arrays())
    assert_same_arrays(resumed, dict(latest("b").arrays()), 1e-4)
    assert "ripple/features/weights/MagnitudePruner.mask" in resumed


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("model.layers.features.cuont=3", "no setting 'cuont'. Did you mean 'count'?"),
        ("model.layers.features.count=0", "'count' cannot be 0"),
        ("model.layers.features.type=fourier_feature", "Did you mean 'fourier_features'?"),
        (
            "model.graph.with=[features,height]",
            "waves.yaml:13: layer 'ripple/features' takes vectors",
        ),
        ("model.layers.height.num_outputs=3", "gives N x 3, and the task needs N x 1"),
        ("dataset.task.num_outputs=2", "num_outputs=2': each example has values of shape (1,)"),
        ("train.label_smoothing=0.1", "this task smooths no labels"),
    ],
)
def test_its_mistakes_are_named(word, message):
    with pytest.raises(runner.UserError) as caught:
        runner.run("runner_regression.py", "waves.yaml", word, "train", allow_code=True)
    assert message in str(caught.value)


def test_values_must_be_finite_and_may_be_held_out(cli):
    line = (
        "--allow-code runner_regression.py waves.yaml dataset.path.validate= dataset.hold_out=0.3"
    )
    np.savez("waves.npz", x=np.ones((50, 2)), y=np.arange(50))
    assert "validate: 1" in cli(f"{line} data-info").out
    assert "records hold classes and boxes" in cli(f"{line} records", status=2).err
    np.savez("waves.npz", x=np.ones((50, 2)), y=np.full(50, np.nan))
    assert "waves.npz: its values hold NaN" in cli(f"{line} train", status=2).err
