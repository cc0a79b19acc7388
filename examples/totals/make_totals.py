"""Writes totals.npz: lines of an order form, each with a handwritten quantity from 0 to 9.

The images are runner's shipped digits. `price` holds a unit price and a shipping fee, drawn at
random, and `total` is what the line comes to. So the total needs both the image and the vector.
"""

from pathlib import Path

import numpy as np

digits = np.load(Path(__file__).parents[2] / "configs/datasets/digits.npz")
random, arrays = np.random.default_rng(0), {}
for split, source, part in (
    ("train", "train", slice(None)),
    ("val", "validate", slice(5, None)),
    ("test", "validate", slice(5)),
):
    images, quantities = digits[f"x_{source}"][part], digits[f"y_{source}"][part]
    price = random.random((len(images), 2))
    arrays |= {
        f"x_{split}": images,
        f"y_{split}": quantities,
        f"price_{split}": price,
        f"total_{split}": quantities * price[:, 0] + price[:, 1],
    }
np.savez("totals.npz", **arrays)
