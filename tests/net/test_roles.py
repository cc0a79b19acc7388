"""What goes by the roles that layers declare for their variables."""

from pathlib import Path

import numpy as np
import pytest
import yaml

from runner import Config, Train
from runner.experiment.experiment import Experiment
from runner.overriders.site import HostValues
from tests.net.test_registry import EVERY_LAYER

pytestmark = pytest.mark.grappler(False)


def test_weight_decay_shrinks_weights_and_spares_the_rest(tiny):
    Path("every.yaml").write_text(EVERY_LAYER)
    words = "model=", "every.yaml", "system={max_steps: 1, checkpoint.save: false}"
    # So vast an epsilon leaves nothing of the step but its decay.
    optimizer = "train.optimizer={type: adamw, weight_decay: 2, epsilon: 1e30}"
    with Train(Config("tiny.yaml", *words, optimizer)) as session:
        parameters = Experiment(Config("tiny.yaml", *words)).parameters
        ones = {name: np.ones(p.shape, "f4") for name, p in parameters.items() if p.trainable}
        session._engine.assign(ones)
        session.train()
        found = {name: float(session.state().read(name).mean()) for name in ones}
    assert found == pytest.approx(
        {
            name: 0.9 if name.endswith(("weights", "channel_scale", "class_token")) else 1
            for name in ones
        }
    )


def test_the_slimmer_finds_the_scale_of_any_normalizer(cli, tiny):
    slimmer = "model.layers.conv.overrider.activation={type: network_slimmer, density: 0.5}"
    line = "tiny.yaml system.max_steps=2 model.layers.conv.normalizer_fn="
    cli(f"{line}layer_norm", slimmer, "train", "overriders-update", "save")
    state = Experiment(Config("tiny.yaml")).checkpoint()
    gamma = abs(state.read("tiny/conv/LayerNorm/gamma"))
    mask = state.read("tiny/conv/activations/NetworkSlimmer.mask")
    assert mask.tolist() == (gamma > np.median(gamma)).tolist()
    assert "whose normalizer has 'scale: true'" in cli(line, slimmer, "info", status=2).err


def test_int8_has_a_scale_for_each_output_of_a_depthwise_filter(tiny):
    layer = "{type: depthwise_convolution, kernel_size: 1, overrider.depthwise_weights.type: int8}"
    experiment = Experiment(Config("tiny.yaml", "model.layers.pool=", f"model.layers.pool={layer}"))
    (attachment,) = experiment.attachments
    filters = np.float32([1e-3, 1, 10, 100]).reshape(1, 1, 4, 1)
    values = HostValues(lambda name: filters if name == attachment.scope else np.array(True))
    np.testing.assert_allclose(attachment.overridden(values), filters, rtol=1e-6)


def test_info_counts_all_the_weights_of_a_layer(cli, tiny):
    pruner = "{type: magnitude_pruner, density: 0.5}"
    layer = (
        f"model.layers.pool={{type: attention, num_heads: 1, overrider: {{qkv/weights: {pruner}}}}}"
    )
    cli(
        "tiny.yaml system.info.plumbing=true model.layers.pool=", layer, "overriders-update", "info"
    )
    rows = yaml.safe_load(Path("info.yaml").read_text())["layers"]["items"]
    assert rows[1]["weights"] == 4 * 12 // 2 + 4 * 4
