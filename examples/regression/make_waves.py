"""Writes waves.npz: points of the unit square, and the height of a rippled surface at each."""

import numpy as np

x = np.random.default_rng(0).random((2500, 2))
y = np.sin(12 * x[:, 0]) * np.cos(8 * x[:, 1])
np.savez("waves.npz", x_train=x[:2000], y_train=y[:2000], x_val=x[2000:], y_val=y[2000:])
