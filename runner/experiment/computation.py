"""Compares what two experiments compute from an image in evaluation, however they spell it."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from runner.config.changes import as_override, restored
from runner.config.settings import Settings
from runner.data.preprocess import Recipe, Step
from runner.data.preprocess.colour import NormalizeChannels, SubtractChannelMeans
from runner.data.preprocess.geometry import Sized
from runner.data.sources.base import Split
from runner.errors import UserError
from runner.experiment.experiment import Experiment
from runner.net.layers import Layer
from runner.net.layers.pools import Pool
from runner.net.layers.simple import Dropout, Identity
from runner.net.network import Network
from runner.net.shapes import Shape

_WITHOUT_EFFECT = re.compile(
    r"(.*_)?(initializer|regularizer)|trainable|keep_prob|decay"  # These act only in training.
    r"|block|fused"
    r"|type|activation_params|normalizer_params"  # These are read into components.
    r"|overrider"  # A checkpoint holds their state, and they are added on purpose.
)
"""The keys of a layer or a step that are not compared."""
_INPUTS = "input"

Facts = dict[str, str]
"""The value of each setting that takes effect, by a name that a message can give it."""


@contextmanager
def earlier(experiment: Experiment, yaml: str) -> Iterator[Experiment | None]:
    """Gives the experiment of a checkpoint's `yaml` on the present data, or None if it is unsound.

    Its settings are read within the block, without messages. If one cannot be read, as when that
    would run code, the block ends there.
    """
    logger, found = logging.getLogger("runner"), None
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with suppress(UserError):
            found = Experiment(restored(yaml))
            found.catalog = experiment.catalog
        with suppress(UserError):
            yield found
    finally:
        logger.setLevel(level)


def differences(yaml: str, experiment: Experiment, split: Split) -> list[str]:
    """Names what `experiment` computes otherwise on `split` than a checkpoint's `yaml` did."""
    notes: list[str] = []
    with earlier(experiment, yaml) as then:
        if then is not None:
            notes += preprocessing_differences(then, experiment, split)
            notes += _changed_layers(then.network, experiment.network)
    return notes


def preprocessing_differences(then: Experiment, now: Experiment, split: Split) -> list[str]:
    """Names how the images of `split` are preprocessed otherwise `now` than `then`."""
    return _changed(_preprocessing(then, split), _preprocessing(now, split))


def _changed(then: Facts, now: Facts, prefix: str = "") -> list[str]:
    """Describes the differing facts. One that a side lacks follows from another, such as a type."""
    keys = (key for key in now if then.get(key, now[key]) != now[key])
    return [f"{prefix}{key} was {then[key]} and is {now[key]}" for key in keys]


def _preprocessing(experiment: Experiment, split: Split) -> Facts:
    recipe = experiment.task.recipe(split)
    steps = [_step(each, recipe) for each in recipe.steps]
    facts = {
        "dataset.task.preprocess.shape": _text(recipe.shape),
        "dataset.task.preprocess": f"[{', '.join(steps)}]",
        "dataset.task.anchors": _text(getattr(experiment.task, "anchors", None)),
    }
    for key in _moments_used(recipe):
        values = getattr(recipe.moment, key)
        facts[f"dataset.task.moment.{key}"] = _text(values[0] if len(set(values)) == 1 else values)
    return facts


def _moments_used(recipe: Recipe) -> tuple[str, ...]:
    if any(isinstance(each, NormalizeChannels) and not each.mean for each in recipe.steps):
        return "mean", "std"
    subtracts = any(isinstance(x, SubtractChannelMeans) and not x.means for x in recipe.steps)
    return ("mean",) * subtracts


def _step(step: Step, recipe: Recipe) -> str:
    values = step.as_dict()
    if isinstance(step, Sized):  # Its sides default to the input's.
        sides = zip(("height", "width"), recipe.shape, strict=False)
        values |= {key: None for key, side in sides if values[key] == side}
    return _call(step, values)


def _changed_layers(then: Network, now: Network) -> list[str]:
    if list(_layers(then, by_name=False).values()) == list(_layers(now, by_name=False).values()):
        return []  # At most, layers have new names.
    old, new = _layers(then), _layers(now)
    notes = [f"layer {name!r} is left out" for name in old if name not in new]
    notes += [f"layer {name!r} is new" for name in new if name not in old]
    if notes:  # That other layers then have other inputs needs no saying.
        old = {name: {k: v for k, v in each.items() if k != _INPUTS} for name, each in old.items()}
    for name in filter(old.__contains__, new):
        notes += _changed(old[name], new[name], f"in layer {name!r}, ")
    return notes


def _layers(network: Network, *, by_name: bool = True) -> dict[str, Facts]:
    """Describes the layers that act in evaluation. Inputs go `by_name`, or else by position."""
    layers: dict[str, Facts] = {}
    labels = {name: name for name in network.inputs}
    for node in network.nodes:
        inputs = [labels[each] for each in node.inputs]
        if _only_passes_on(node.layer):
            labels[node.name] = inputs[0]
            continue
        name = node.name.removeprefix(f"{network.name}/")
        labels[node.name] = name if by_name else str(len(layers))
        shape = network.shapes[node.inputs[0]]
        layers[name] = _layer(node.layer, shape) | {_INPUTS: " with ".join(inputs)}
    return layers


def _only_passes_on(layer: Layer) -> bool:
    is_plain = isinstance(layer, Identity) and layer.activation_fn is None
    return (is_plain or isinstance(layer, Dropout)) and layer.margins in ("valid", "same")


def _layer(layer: Layer, x: Shape) -> Facts:
    """Describes a layer whose input has the shape `x`."""
    values = layer.as_dict() | {"padding": layer.margins}
    if isinstance(layer, Pool):
        values["kernel_size"], values["stride"] = layer.window(layer.padded_shape(x))
        if values["kernel_size"] == x[:2] and layer.margins == "valid":
            values["kernel_size"], values["stride"] = "global", None
    return {"type": _kind(layer), **_effective(values)}


def _effective(values: Mapping[str, Any]) -> Facts:
    return {key: _text(each) for key, each in values.items() if not _WITHOUT_EFFECT.fullmatch(key)}


def _call(settings: Settings, values: Mapping[str, Any]) -> str:
    """Writes a component with those `values` that are set, as in `leaky_relu(alpha=0.1)`."""
    given = {key: each for key, each in values.items() if each not in (None, ())}
    arguments = ", ".join(f"{key}={text}" for key, text in _effective(given).items())
    return _kind(settings) + (f"({arguments})" if arguments else "")


def _kind(settings: Settings) -> str:
    """Names a component after its class, since files have several names for one."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(settings).__name__).lower()


def _text(value: Any) -> str:
    if isinstance(value, Settings):
        return _call(value, value.as_dict())
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_text, value))}]"
    return f"{value:.7g}" if isinstance(value, float) else as_override(value)
