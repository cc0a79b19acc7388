import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import yaml

from runner import Config
from runner.compress.search import Search
from runner.engine.engine import completed
from runner.experiment.experiment import Experiment
from runner.training.updater import Updater
from tests.tools import arrays_of, assert_same_arrays, latest, once, trained

EVERYWHERE = """
model.layers.conv:
    normalizer_fn: batch_norm
    normalizer_params: {scale: true}
    overrider:
        weights:
            thin: {type: mayo.override.DynamicNetworkSurgeryPruner, alpha: 0, _priority: 2}
            narrow: {type: mayo.override.DGQuantizer, width: 8, _priority: 1}
        activation.q: {type: dynamic_fixed_point, width: 12}
        gradient:
            error.q: {type: dynamic_fixed_point, width: 16}
            weights.q: {type: dynamic_fixed_point, width: 16}
model.layers.logits.overrider.weights.q: {type: kmeans}
compress.update.interval: 0.4
"""
GATED = (
    "model.layers.conv="
    "{type: gated_convolution, normalizer_fn: batch_norm, normalizer_params: {scale: true}}"
)
WIDTH = "tiny/conv/weights/DGQuantizer.width"
SEARCH = "tiny.yaml search_width.yaml search.accuracy.data=validate search.accuracy.tolerance=0.1"


@pytest.fixture
def everywhere(tiny):
    Path("everywhere.yaml").write_text(EVERYWHERE)
    return "everywhere.yaml"


def info(cli, *words):
    cli("tiny.yaml system.info.plumbing=true", *words, "info")
    return yaml.safe_load(Path("info.yaml").read_text())


@pytest.mark.grappler(False)
def test_overriders_prune_quantize_and_export_in_one_line(cli, tiny):
    line = "train prune.yaml reset-num-epochs train quantize.yaml overriders-update eval save"
    found = info(cli, *line.split())
    assert found["overriders"]["MagnitudePruner"]["footer"]["density"] == pytest.approx(9 / 144)
    logits, pruner = (
        found["layers"]["items"][-1],
        found["overriders"]["MagnitudePruner"]["items"][1],
    )
    assert logits["mem_weights"] == round(108 * pruner["density"]) * 5
    assert info(cli, "prune.yaml", "quantize.yaml")["overriders"] == found["overriders"]
    assert "not configured" in cli("tiny.yaml eval").err


@pytest.mark.grappler(False)
def test_overriders_resume_exactly(cli, tiny, everywhere, killed):
    line = f"tiny.yaml {everywhere} train.ema=true system.checkpoint.save.interval=0.6 train"
    cli(line)
    whole = dict(latest(tiny).arrays())
    for scope in ("activations", "errors/gradient", "weights/gradient"):
        assert whole[f"tiny/conv/{scope}/DGQuantizer.point"] < 8
    # A graph holds these as int64.
    assert (
        whole[WIDTH].dtype == whole["tiny/logits/weights/KMeansQuantizer.labels"].dtype == "int32"
    )
    shutil.rmtree(tiny)
    killed(5, line)
    cli(line)
    assert_same_arrays(dict(latest(tiny).arrays()), whole)


@pytest.mark.parametrize("word", ["train.recompute=pool", "system.xla=true", "system.num_gpus=2"])
def test_overriders_compose_with_the_options(everywhere, word):
    words = [everywhere, "system.max_steps=4"]
    other = "train.accumulate=2" if "gpus" in word else "system.xla=false"
    if "gpus" in word:  # A sample is one tower's batch in either case.
        words.append("system.batch_size_per_gpu=4")
    assert_same_arrays(trained(*words, word), once(trained, *words, other), 5e-3)


def test_a_gradient_overrider_changes_only_the_gradient(tiny):
    coarse = (
        "model.layers.conv.overrider.gradient.weights.q={type: fixed_point, width: 6, point: 1}"
    )
    gradient = "tiny/conv/weights/Momentum"
    plain, found = (trained("system.max_steps=1", *words)[gradient] for words in ([], [coarse]))
    np.testing.assert_array_equal(found, np.round(32 * plain) / 32)


@pytest.mark.grappler(False)
def test_an_argument_beats_the_checkpoints_overrider_which_beats_a_file(cli, tiny):
    cli("tiny.yaml fixed_point.yaml overriders-update save")
    key = "compress.rules.fixed_point.overrider.weights.quantize.width"
    Path("four.yaml").write_text(f"{key}: 4")
    assert "is 8 and not 4" in cli("tiny.yaml fixed_point.yaml four.yaml save").err
    assert latest(tiny).read(WIDTH) == 8
    cli(f"tiny.yaml fixed_point.yaml {key}=5 save")
    assert latest(tiny).read(WIDTH) == 5
    cli("tiny.yaml fixed_point.yaml four.yaml overriders-reset save")
    assert (latest(tiny).read(WIDTH), latest(tiny).read(WIDTH.replace("width", "point"))) == (4, 8)


@pytest.mark.grappler(False)
def test_assigning_and_dumping_overriders(cli, tiny, everywhere):
    line = f"tiny.yaml {everywhere} train.ema=true"
    assert (
        "activations is no variable" in cli(f"{line} train overriders-assign overriders-dump").err
    )
    state = arrays_of(tiny / "assigned.hdf5")
    assert "ema_steps" not in state
    assert len(np.unique(state["tiny/logits/weights"])) <= 16
    conv = np.load("tiny-blobs.npy", allow_pickle=True).item()["tiny/conv"]
    assert not state["tiny/conv/weights"][~conv["weights"][0]["mask"]].any()
    assert conv["gradient"]["error"]["name"] == "tiny/conv/errors/gradient/DGQuantizer"


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("compress.rules.a={layers: cnov, overrider: {weights: {type: int8}}}", "mean 'conv'"),
        ("compress.rules.a={types: max_pool, overrider: {weights: {type: int8}}}", "matches no"),
        ("compress.rules.a.overrider.wieghts.type=int8", "matches no layer"),
        ("model.layers.pool.overrider.activation.q.type=int8", "'tiny/pool' takes no overrider"),
        ("model.layers.logits.overrider.weights.q.type=filter_pruner", "'tiny/logits' cannot take"),
        ("model.layers.conv.overrider.weights={a: {type: int8}, b: {type: int8}}", "already"),
    ],
)
def test_misplaced_overriders(cli, tiny, word, cause):
    assert cause in cli("tiny.yaml", word, "train", status=2).err
    assert not tiny.exists()


@pytest.mark.parametrize(
    "gate",
    [
        "policy: parametric, threshold: local, decay: 0.5, granularity: vector, norm: channel",
        "policy: naive, threshold: global, decay: 0.5, regularizer: {sce: '1e-3'}",
    ],
)
@pytest.mark.grappler(False)
def test_running_thresholds_learn(tiny, gate):
    state = trained(GATED, f"model.layers.conv.gate_params={{density: 0.5, {gate}}}")
    assert next(value for name, value in state.items() if name.endswith("threshold")) > 0.5


@pytest.mark.grappler(False)
def test_gates_are_counted_and_drawn(cli, tiny):
    words = [GATED, "model.layers.conv.gate_params={policy: parametric, density: 0.5}"]
    quick = "system.plot={features: false, parameters: false, wiring: false}"
    conv, pool, *_ = info(cli, *words, quick, "train", "plot", "eval")["layers"]["items"]
    assert conv["density"] == pool["density"] == 0.5
    assert conv["macs"] == 36 * 9 * 4 // 2 + 4 * conv["active"] + 36 * 4
    assert Path("plots/tiny/blobs/gates/tiny-conv.png").exists()


@pytest.mark.grappler(False)
def test_a_search_resumes_and_ends_as_an_unbroken_one(cli, tiny, monkeypatch):
    cli("tiny.yaml system.max_epochs=6 train")
    shutil.copytree(tiny, "trained")
    table = cli(f"{SEARCH} search").out
    whole = dict(latest(tiny).arrays())
    assert whole[WIDTH] < 8
    assert cli(f"{SEARCH} search").out == table
    shutil.rmtree(tiny)
    shutil.copytree("trained", tiny)
    trial = Search._try

    def mortal(search, state, standing, proposals):
        if standing.trials == 2:
            raise InterruptedError
        return trial(search, state, standing, proposals)

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(Search, "_try", mortal)
        cli(f"{SEARCH} search")
    assert latest(tiny).metadata.name == "checkpoint-6"
    assert "after 2 trials" in cli(f"{SEARCH} search").err
    assert_same_arrays(dict(latest(tiny).arrays()), whole)


@pytest.mark.grappler(False)
def test_a_search_after_train_resumes(cli, tiny, killed):
    line = "tiny.yaml train search_width.yaml search.max_steps=2 search"
    killed(10 + 3 + 3 + 1, line)  # Training, the baseline, one trial, and a step of the next.
    assert "after 1 trials" in cli(line).err


@pytest.mark.grappler(False)
def test_failed_trials_halve_the_step_and_keep_nothing(cli, tiny, monkeypatch):
    def measure(search, epochs, learns):
        return float(search._trainer.snapshot().read(WIDTH) >= 5)

    monkeypatch.setattr(Search, "_measure", measure)
    span = r"search.variables.conv/weights/DGQuantizer\.width={from: 10, to: 2, step: -4}"
    log = cli("tiny.yaml train fixed_point.yaml", span, "search").err
    assert [line.split(":")[0][-1] for line in log.splitlines() if "Trial" in line] == list("62454")
    assert latest(tiny).read(WIDTH) == 5


@pytest.mark.grappler(False)
def test_a_search_measures_its_baseline_after_new_overriders_are_updated(cli, tiny):
    result = cli(
        f"{SEARCH.replace(' ', ' system.max_epochs=6 train eval ', 1)} search.max_steps=1 search"
    )
    assert f"The baseline is {result.out.split()[1].rstrip(',')}." in result.err


@pytest.mark.grappler(False)
def test_profile_suggests_ranges(cli, tiny):
    asks = "overriders: {DGQuantizer: {targets: [point], percentile: {weights: 100}}}"
    section = (
        f"profile={{num_epochs: 1, export_ckpt: true, parameters: {{profile.end: 0.4, {asks}}}}}"
    )
    assert (
        "suggested value"
        in cli("tiny.yaml fixed_point.yaml train.learning_rate=0", section, "profile").out
    )
    state = arrays_of(tiny / "tiny_profiled.hdf5")
    expected = np.ceil(np.log2(abs(state["tiny/conv/weights"]).max())) + 1
    assert state["tiny/conv/weights/DGQuantizer.point"] == expected
    assert state["tiny/conv/weights/DGQuantizer.enable"]


@pytest.mark.grappler(False)
def test_profile_leaves_off_an_overrider_that_was(cli, tiny):
    rule = "model.layers.conv.overrider.weights={type: dynamic_fixed_point, enable: false}"
    asks = "{overriders: {DGQuantizer: {targets: [point]}}}"
    cli(
        "tiny.yaml",
        rule,
        f"profile={{num_epochs: 1, export_ckpt: true, parameters: {asks}}}",
        "profile",
    )
    assert not arrays_of(tiny / "tiny_profiled.hdf5")["tiny/conv/weights/DGQuantizer.enable"]


@pytest.mark.parametrize("word", ["train.mixup=1", "system.precision=bfloat16"])
@pytest.mark.grappler(False)
def test_an_update_sees_the_gradient_that_training_does(tiny, word):
    words = [word, "model.layers.logits.overrider.gradient.biases.type=int8"]
    # Before its first update, the quantizer changes nothing. One step's momentum is its gradient.
    gradient = trained(*words, "system.max_steps=1")["tiny/logits/biases/Momentum"]
    experiment = Experiment(Config("tiny.yaml", *words))
    with closing(Updater(experiment)) as updater:
        changes = updater.changes(completed(experiment, None))
    found = [changes[f"tiny/logits/biases/gradient/Int8Quantizer.{end}"] for end in ("low", "high")]
    np.testing.assert_allclose(found, [gradient.min(), gradient.max()], rtol=1e-5)


@pytest.mark.grappler(False)
def test_weight_decay_leaves_low_rank_idle_until_its_update(tiny):
    words = "train.optimizer=adamw", "system.max_steps=3"
    found = trained(*words, "model.layers.logits.overrider.weights.type=low_rank")
    np.testing.assert_allclose(
        found["tiny/conv/weights"], trained(*words)["tiny/conv/weights"], atol=1e-6
    )


def test_a_mistyped_target_of_a_layer_is_named(cli, tiny):
    warning = cli("tiny.yaml model.layers.conv.overrider.weigths.type=int8 info").err
    assert "the target 'weigths' is ignored. Did you mean 'weights'?" in warning
    assert not cli("tiny.yaml model.layers.conv.overrider.depthwise_weights.type=int8 info").err
