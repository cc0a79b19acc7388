"""Fits the filters whose initializer is `whitening` to the training images. Page 2019, Jordan 2024.

Such a filter is a principal component of the images' patches, scaled so that its output has unit
variance. Neighbouring pixels are much alike, and the layers after it learn faster without that.
"""

from __future__ import annotations

import math
from collections.abc import Collection

from runner.data.fields import IMAGE
from runner.data.prepare.sample import sample
from runner.errors import UserError
from runner.experiment.experiment import Experiment
from runner.lazy import Array, np
from runner.net.components.initializers import Whitening
from runner.net.layers.convolutions import Convolution

_PIXELS, _FEWEST_IMAGES = 2**18, 32
"""The size of the sample: 256 images of 32 x 32, or fewer large ones."""


def fitted_filters(experiment: Experiment, names: Collection[str]) -> dict[str, Array]:
    """Returns first values for those of the variables `names` that are to whiten."""
    due = {name: each for name, each in initializers(experiment).items() if name in names}
    if not due:
        return {}
    count = max(_FEWEST_IMAGES, _PIXELS // math.prod(experiment.network.shapes[IMAGE][:2]))
    source, recipe = experiment.source("train"), experiment.task.recipe("train")
    images = sample(source, [IMAGE], recipe, experiment.system, count)[IMAGE]
    return {
        name: filters_of(images, experiment.parameters[name].shape, each.epsilon)
        for name, each in due.items()
    }


def initializers(experiment: Experiment) -> dict[str, Whitening]:
    """Returns those that whiten, by their variables' names, or raises UserError if one cannot."""
    found, network = {}, experiment.network
    for name, parameter in experiment.parameters.items():
        if not isinstance(initializer := parameter.initializer, Whitening):
            continue
        node = network.node(parameter.layer)
        layer, shape = node.layer, parameter.shape
        is_plain = isinstance(layer, Convolution) and (layer.num_groups, layer.rate) == (1, (1, 1))
        if not (is_plain and len(shape) == 4 and node.inputs == (IMAGE,)):
            raise UserError(
                f"whitening cannot fill {name!r}. It is for the weights of a convolution that "
                "reads the images, with no groups and no rate.",
                initializer.origin(),
            )
        if shape[3] > (most := 2 * math.prod(shape[:3])):
            raise UserError(
                f"whitening gives {node.name!r} at most {most} filters: two for each number in a "
                "patch. Lower its 'num_outputs', or raise its 'kernel_size'.",
                initializer.origin(),
            )
        found[name] = initializer
    return found


def filters_of(images: Array, shape: tuple[int, ...], epsilon: float) -> Array:
    """Returns filters of `shape`, [height, width, C, outputs], that whiten [N, H, W, C] `images`.

    The strongest components come first, and each is followed by its negative, so that a rectifier
    loses nothing. `epsilon` is added to their variances.
    """
    window = shape[:3]
    lacking = np.subtract(window, images.shape[1:]).clip(0)
    images = np.pad(images, [(0, 0), *((0, each) for each in lacking)])
    patches = np.lib.stride_tricks.sliding_window_view(images, window, (1, 2, 3))
    rows = patches.reshape(-1, math.prod(window))
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(rows, rowvar=False)))
    components = (axes / np.sqrt(variances.clip(0) + epsilon))[:, ::-1]
    pairs = np.stack([components, -components], axis=2).reshape(*window, -1)
    return pairs[..., : shape[3]].astype(np.float32)
