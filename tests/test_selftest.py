import re
from pathlib import Path

import numpy as np
import pytest

from runner import Config
from runner.engine.engine import Engine
from runner.errors import RunError
from runner.experiment.experiment import Experiment
from runner.selftest import checks, report, speed
from runner.selftest.probe import Probe
from runner.tflex.devices import on_cpu
from runner.training.optimization.optimizers import Momentum

pytestmark = pytest.mark.grappler(False)


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    made = Probe(Experiment(Config()).system, on_cpu(2), tmp_path_factory.mktemp("probe"))
    assert made.unbroken.metadata.progress.step == 4  # It is made before any test's fault.
    return made


@pytest.fixture
def wrong_gradients(monkeypatch):
    """`wrong_gradients(factor)` multiplies each later run's gradients by `factor(system)`."""
    start, apply, systems = Engine.__init__, Momentum.apply, []

    def noted(engine, experiment, **options):
        systems.append(experiment.system)
        start(engine, experiment, **options)

    def install(factor):
        def scaled(optimizer, gradients, rate):
            wrong = [each._replace(value=each.value * factor(systems[-1])) for each in gradients]
            return apply(optimizer, wrong, rate)

        monkeypatch.setattr(Engine, "__init__", noted)
        monkeypatch.setattr(Momentum, "apply", scaled)

    return install


def test_sound_devices_pass_and_the_lines_own_network_is_timed(cli, tiny, monkeypatch):
    monkeypatch.setattr(speed, "_SECONDS", 0.1)
    before = set(Path().iterdir())
    result = cli("tiny.yaml system.num_gpus=2 devices.check=true devices")
    assert len(re.findall(r" ok$", result.out, re.MULTILINE)) == 3
    assert re.search(r"step +tiny +[1-9][\d,]*\ninput +blobs +[1-9]", result.out)
    assert "Checking 2 x CPU" in result.err and "Training on" not in result.err
    assert set(Path().iterdir()) == before


def test_arithmetic_that_is_two_percent_off_fails(probe, wrong_gradients):
    wrong_gradients(lambda system: 1.02)
    found = checks.against_the_cpu(probe)
    assert not found.passes
    assert found.difference == pytest.approx(0.02, rel=0.5)


def test_towers_that_sum_their_gradients_fail(probe, wrong_gradients):
    wrong_gradients(lambda system: system.num_gpus)
    assert checks.against_one_tower(probe).difference > 0.5


def test_a_save_that_is_lost_fails(probe, monkeypatch):
    monkeypatch.setattr(Probe, "train", lambda *arguments: None)
    monkeypatch.setattr(Experiment, "checkpoint", lambda experiment: None)
    with pytest.raises(RunError, match="went on from step 0"):
        checks.against_an_unbroken_run(probe)


def test_a_resume_that_loses_the_momentum_fails(probe, monkeypatch):
    find = Experiment.checkpoint

    def weights_only(experiment):
        found = find(experiment)
        return found and found.keeping(lambda name: "Momentum" not in name)

    monkeypatch.setattr(Experiment, "checkpoint", weights_only)
    assert checks.against_an_unbroken_run(probe).difference > 0.15


def test_runs_that_learn_nothing_or_hold_nan_do_not_agree(probe):
    with pytest.raises(RunError, match="as it was"):
        checks.difference(probe.start, probe.start, probe.start)
    name = "probe/logits/biases"
    spoilt = probe.unbroken.changed({name: probe.unbroken.read(name) * np.nan})
    assert not checks.Comparison(checks.difference(spoilt, probe.unbroken, probe.start), 1).passes


def test_a_failure_or_an_error_is_shown_and_exits_with_1(cli, monkeypatch):
    def crash(probe):
        raise RunError("out of memory")

    outcomes = {"far": lambda _: checks.Comparison(1, 0), "near": lambda _: checks.Comparison(0, 0)}
    monkeypatch.setattr(report, "CHECKS", {"broken": crash, **outcomes})
    result = cli("devices.check=true devices", status=1)
    assert re.findall(r"\bok\b|FAILED", result.out) == ["FAILED", "FAILED", "ok"]
    assert "broken: out of memory" in result.err and "broken, far" in result.err


@pytest.mark.parametrize(
    "word", ["dataset.path.train=absent.npz", "system.batch_size_per_gpu=999999"]
)
def test_the_probe_is_timed_where_the_lines_network_cannot_be(probe, tiny, word):
    experiment = Experiment(Config("tiny.yaml", "system.num_gpus=4", word))
    assert report._to_time(experiment, probe).network.name == "probe"
