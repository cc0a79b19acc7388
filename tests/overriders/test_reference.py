import json

import numpy as np
import pytest

from runner.lazy import tf, v1
from runner.net.context import Mode
from runner.net.forward import declare, forward
from tests.overriders.bench import SCOPE, Bench
from tests.tools import DATA, network_of

REFERENCE = json.loads((DATA / "overriders.json").read_text())


def assert_close(found, expected, name):
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_close(found[key], value, f"{name} {key}")
    else:
        found = np.float64(found)
        expected = np.reshape(np.float64(expected), found.shape)
        np.testing.assert_allclose(found, expected, **REFERENCE["tolerance"], err_msg=name)


@pytest.mark.parametrize("case", REFERENCE["overriders"], ids=lambda case: case["id"])
def test_each_overrider_agrees_with_mayo(case):
    own = [{"type": case["type"], **case["params"]}]
    members = case["params"]["overriders"] if case["type"] == "chain" else own
    bench = Bench(case["input"], *members, gamma=case.get("gamma"))
    for moment in ("before", "after", "second"):
        expected = dict(case.get(moment, {}))
        bench[SCOPE] = expected.pop("input", bench[SCOPE])
        if moment != "before":
            bench.update()
        assert_close(bench.run(case.get("upstream", 1)), expected, moment)


@pytest.mark.parametrize("case", REFERENCE["gated_convolution"], ids=lambda case: case["id"])
def test_gates_among_the_overriders_agree_with_mayo(case):
    images = np.float32(case["input"])
    graph = {"from": "input", "with": "conv", "to": "output"}
    network = network_of({"layers": {"conv": case["layer"]}, "graph": graph}, images.shape[1:])
    assert declare(network, 1).keys() == case["variables"].keys()
    with tf.Graph().as_default(), v1.Session() as session:
        weights = {name: tf.constant(np.float32(x)) for name, x in case["variables"].items()}
        passes = [
            forward(network, {"input": images}, Mode(lambda p: weights[p.name], training))
            for training in (case["training"], True)
        ]
        output, ((choice,),) = passes[0][0]["net/conv"], passes[1][1].reports.values()
        probe = tf.reduce_sum(output * case["upstream"])
        found = {
            "output": output,
            "saliency": choice.saliency,
            "active": choice.active,
            "regularization": sum(passes[0][1].losses, tf.zeros([])),
            "gate_weights_gradient": tf.gradients(
                probe, weights["net/conv/gate/weights"], unconnected_gradients="zero"
            )[0],
        }
        assert_close(session.run(found), {key: case[key] for key in found if key in case}, "")
