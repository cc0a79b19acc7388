import itertools

import numpy as np
import pytest

from runner import Config, Train
from runner.experiment.experiment import Experiment
from runner.training.optimization.schedules import Clock
from runner.training.settings import TrainSettings
from tests import tools

pytestmark = pytest.mark.grappler(False)

RECIPE = "resnet50_90_epochs.yaml"


@pytest.mark.parametrize(
    "files", list(itertools.permutations(["resnet50.yaml", "imagenet.yaml", RECIPE])), ids=" ".join
)
def test_the_recipe_is_the_same_in_any_order_of_files(files):
    experiment = Experiment.of(Config(*files, "system.num_gpus=2"))
    system, settings = experiment.system, experiment.section(TrainSettings)
    assert (system.max_epochs, system.batch_size) == (90, 128)
    assert settings.chosen_optimizer.weight_decay == 1e-4
    rates = [settings.chosen_schedule.rate(Clock(x, x, 90, 128)) for x in (1, 5, 31, 61, 81)]
    assert rates == pytest.approx([0.01, 0.05, 5e-3, 5e-4, 5e-5])


def test_a_step_scales_the_rate_by_its_whole_batch_and_decays_only_weights(tiny):
    words = RECIPE, "system.num_gpus=2", "train.accumulate=2", "system.max_steps=1"
    words += ("model.layers.conv.biases_initializer={type: constant, value: 0.5}",)
    with Train(Config("tiny.yaml", *words, "train.optimizer.weight_decay=0.5")) as session:
        first = dict(session.state().arrays())
        plain = tools.trained(*words, "train.optimizer.weight_decay=0")
        session.train()
        decayed = dict(session.state().arrays())
    rate = 0.1 * 32 / 256 * (32 / 40) / 5  # The step ends 32 / 40 epochs into the warm-up.
    name = "tiny/conv/weights"
    expected = rate * (1 + 0.9) * 0.5 * first[name]  # Nesterov's step looks ahead.
    np.testing.assert_allclose(plain[name] - decayed[name], expected, atol=1e-7)
    np.testing.assert_array_equal(plain["tiny/conv/biases"], decayed["tiny/conv/biases"])
