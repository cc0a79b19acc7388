"""The layers that enlarge maps, against NumPy and Pillow."""

import numpy as np
import pytest
from PIL import Image

from runner import UserError
from tests.tools import network_of, run_layer

X = np.random.default_rng(0).normal(size=(2, 3, 4, 5))


@pytest.mark.parametrize("method", ["bilinear", "nearest"])
@pytest.mark.parametrize("size", [(6, 8), (5, 12)])
def test_upsampling_is_pillows(method, size):
    like = [] if size == (6, 8) else [np.zeros((2, *size, 1))]
    found, _, _ = run_layer({"type": "upsample", "method": method}, X, *like)
    plane = Image.fromarray(np.float32(X[1, ..., 2]))
    expected = plane.resize(size[::-1], Image.Resampling[method.upper()])
    np.testing.assert_allclose(found[1, ..., 2], expected, atol=1e-5)


@pytest.mark.parametrize(("padding", "cut"), [("valid", slice(None)), ("same", slice(1, -1))])
def test_a_transposed_convolution_adds_up_a_window_for_each_pixel(padding, cut):
    layer = {"type": "transposed_convolution", "kernel_size": 4, "num_outputs": 2}
    found, weights, _ = run_layer(layer | {"padding": padding, "activation_fn": None}, X)
    expected = np.zeros((2, 8, 10, 2)) + weights["biases"]
    for y, x in np.ndindex(3, 4):
        window = np.einsum("ni,hwio->nhwo", X[:, y, x], weights["weights"])
        expected[:, 2 * y : 2 * y + 4, 2 * x : 2 * x + 4] += window
    np.testing.assert_allclose(found, expected[:, cut, cut], atol=1e-5)


def test_a_scale_and_a_second_input_are_refused_together():
    graph = {"from": ["input", "input"], "with": "up", "to": "output"}
    with pytest.raises(UserError, match="two and no 'scale'"):
        network_of({"layers": {"up": {"type": "upsample", "scale": 2}}, "graph": graph})
