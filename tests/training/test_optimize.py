import numpy as np
import pytest

from runner import Config
from runner.config import aliases
from runner.config.config import reader_of
from runner.lazy import tf, v1
from runner.roles import Role
from runner.training.optimization.optimizers import OPTIMIZERS, Gradient
from runner.training.optimization.schedules import Clock
from runner.training.settings import TrainSettings
from tests.gpu_graph import gpu_kernel
from tests.tools import assert_same_arrays


def trainer(**settings):
    config = Config()
    config["train"] = settings
    return TrainSettings.read(reader_of(config).root.child("train"))


SPAN = {"learning_rate": 0.1, "decay_steps": 4}
WAVES = {"learning_rate": 0.1, "first_decay_steps": 1.5}


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("exponential_decay", {"learning_rate": 0.1, "decay_steps": 2, "decay_rate": 0.5}),
        (
            "exponential_decay",
            {"learning_rate": 0.1, "decay_steps": 2, "decay_rate": 0.5, "staircase": True},
        ),
        ("cosine_decay", {"learning_rate": 0.1, "decay_steps": 4, "alpha": 0.1}),
        ("natural_exp_decay", {**SPAN, "decay_rate": 1.5}),
        ("inverse_time_decay", {**SPAN, "decay_rate": 2.0, "staircase": True}),
        ("polynomial_decay", SPAN),
        ("polynomial_decay", {**SPAN, "end_learning_rate": 0.01, "power": 2.0, "cycle": True}),
        ("cosine_decay_restarts", WAVES),
        ("cosine_decay_restarts", {**WAVES, "t_mul": 1.0, "m_mul": 0.5, "alpha": 0.1}),
        ("linear_cosine_decay", SPAN),
        ("linear_cosine_decay", {**SPAN, "num_periods": 2.0, "alpha": 0.1, "beta": 0.2}),
        ("noisy_linear_cosine_decay", {**SPAN, "initial_variance": 0.0}),
        ("piecewise_constant", {"boundaries": [1.0, 3.0], "values": [0.3, 0.2, 0.1]}),
    ],
)
def test_schedules_agree_with_tensorflows(name, keywords):
    schedule = trainer(
        learning_rate={"type": f"tensorflow.train.{name}", **keywords}
    ).chosen_schedule
    for epoch in (0.0, 0.7, 1.0, 2.0, 3.5, 9.0):
        argument = {"x" if "piecewise" in name else "global_step": epoch}
        expected = getattr(v1.train, name)(**argument, **keywords)()
        assert schedule.rate(Clock(epoch, epoch + 0.1, 10)) == pytest.approx(
            float(expected), rel=1e-5
        )


def test_a_schedules_noise_follows_from_the_epoch():
    noisy = {"type": "noisy_linear_cosine", "learning_rate": 1, "num_periods": 0}
    schedule = trainer(learning_rate=noisy).chosen_schedule
    clocks = [Clock(3 + step * 1e-6, 4, 10) for step in range(2000)]
    rates = list(map(schedule.rate, clocks))
    assert rates == list(map(schedule.rate, clocks))
    assert (np.mean(rates), np.var(rates)) == pytest.approx((0.7, 4**-0.55), abs=0.05)


def test_warm_up_and_the_default_length_of_a_cosine():
    warmed = trainer(learning_rate={"type": "constant", "learning_rate": 1, "warmup_epochs": 2})
    rates = [warmed.chosen_schedule.rate(Clock(e, e + 0.5, 9)) for e in (0, 1, 5)]
    assert rates == [0.25, 0.75, 1]
    assert trainer().chosen_schedule.rate(Clock(5, 5.1, 10)) == pytest.approx(0.003 / 2)


def test_defaults_do_not_leak_into_what_is_named():
    assert trainer().chosen_optimizer.weight_decay == 0.05
    named = trainer(optimizer="adamw", learning_rate={"type": "cosine", "learning_rate": 1})
    assert (named.chosen_optimizer.weight_decay, named.chosen_schedule.warmup_epochs) == (0.01, 0)


def _adam(g, t, state):
    state["m"] = 0.9 * state.get("m", 0) + 0.1 * g
    state["v"] = 0.999 * state.get("v", 0) + 0.001 * g**2
    return state["m"] / (1 - 0.9**t) / np.sqrt(state["v"] / (1 - 0.999**t))


def _momentum(g, t, state):
    state["v"] = 0.9 * state.get("v", 0) + g
    return state["v"]


def _rmsprop(g, t, state):
    state["s"] = 0.9 * state.get("s", 1) + 0.1 * g**2
    return g / np.sqrt(state["s"])


@pytest.mark.parametrize(
    ("optimizer", "direction", "decay", "slots"),
    [
        ("sgd", lambda g, t, state: g, 0, []),
        ("momentum", _momentum, 0, ["w/Momentum"]),
        ("tensorflow.train.RMSPropOptimizer", _rmsprop, 0, ["w/RMSProp", "w/RMSProp_1"]),
        ("Adam", _adam, 0, ["beta1_power", "beta2_power", "w/Adam", "w/Adam_1"]),
        ({"weight_decay": 0.5}, _adam, 0.5, ["beta1_power", "beta2_power", "w/Adam", "w/Adam_1"]),
    ],
)
def test_optimizers_agree_with_numpy(optimizer, direction, decay, slots):
    expected, state = np.array([[1.0, -2.0]]), {}
    with tf.Graph().as_default(), v1.Session() as session:
        w = v1.Variable(expected, dtype=tf.float32, name="w")
        settings = trainer(optimizer=optimizer)
        step = settings.chosen_optimizer.apply_with_decay(
            [Gradient(3 * w, w, Role.WEIGHTS)], tf.constant(0.1), settings.chosen_decay
        )
        assert [each.op.name for each in v1.global_variables()[1:]] == slots
        session.run(v1.global_variables_initializer())
        for t in (1, 2, 3):
            session.run(step)
            expected = expected * (1 - 0.1 * decay) - 0.1 * direction(3 * expected, t, state)
        np.testing.assert_allclose(session.run(w), expected, atol=1e-5)


@pytest.mark.parametrize("dotted", aliases.of("optimizer"))
def test_optimizers_have_tensorflows_defaults(dotted):
    name = dotted.rpartition(".")[2]
    with tf.Graph().as_default(), v1.Session() as session:
        ours, theirs = (v1.Variable([1.0, -2.0]) for _ in range(2))
        count = v1.train.get_or_create_global_step()
        required = {"MomentumOptimizer": [0.9], "AdagradDAOptimizer": [count]}.get(name, [])
        steps = [
            trainer(optimizer=dotted).chosen_optimizer.apply(
                [Gradient(3 * ours, ours, Role.WEIGHTS)], tf.constant(0.1)
            ),
            getattr(v1.train, name)(0.1, *required).apply_gradients([(3 * theirs, theirs)], count),
        ]
        session.run(v1.global_variables_initializer())
        for _ in range(3):
            session.run(steps)
        np.testing.assert_array_equal(*session.run([ours, theirs]))


def steps_on(device, optimizer):
    """Builds a step for weights on `device`. Returns its ops, and the variables after 4 steps."""
    with tf.Graph().as_default() as graph, tf.device(device):
        w = v1.Variable(np.linspace(-2, 2, 41), dtype=tf.float32, name="w")
        gradient = Gradient(tf.sin(3 * w) + w, w, Role.WEIGHTS)
        step = trainer(optimizer=optimizer).chosen_optimizer.apply([gradient], tf.constant(0.1))
        variables = {each.op.name: each for each in v1.global_variables()}
        config = v1.ConfigProto(allow_soft_placement=True, device_count={"GPU": 0})
        with v1.Session(config=config) as session:
            session.run(v1.global_variables_initializer())
            for _ in range(4):
                session.run(step)
            return graph.as_graph_def().node, session.run(variables)


@pytest.mark.parametrize("name", ["proximal_sgd", "adagrad_da"])
@pytest.mark.parametrize(("l1", "l2"), [(0, 0), (0.3, 0.5)])
def test_optimizers_that_are_spelt_out_for_a_gpu_agree_with_tensorflows(name, l1, l2):
    optimizer = {"type": name, "l1_regularization_strength": l1, "l2_regularization_strength": l2}
    (nodes, spelt), (_, fused) = (steps_on(each, optimizer) for each in ("/GPU:0", "/CPU:0"))
    assert not any(node.op.startswith("ResourceApply") for node in nodes)
    assert_same_arrays(spelt, fused, 1e-6)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_every_optimizer_has_gpu_kernels(name):
    if not tf.test.is_built_with_cuda():
        pytest.skip("this build of TensorFlow lists no GPU kernels")
    with tf.Graph().as_default() as graph, tf.device("/GPU:0"):
        w = v1.Variable([1.0])
        optimizer = trainer(optimizer=name).chosen_optimizer
        optimizer.apply([Gradient(3 * w, w, Role.WEIGHTS)], tf.constant(0.1))
    assert [node.op for node in graph.as_graph_def().node if not gpu_kernel(node)] == []
