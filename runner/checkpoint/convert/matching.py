"""Matches the tensors of a foreign file to a model's weights, and lists those left over."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from runner.checkpoint.convert.rules import Conversion
from runner.checkpoint.stored import Checkpoint, Metadata
from runner.errors import Origin, UserError, listing, nearest
from runner.lazy import Array, np
from runner.net.context import Parameter
from runner.report.tables import Table

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Match:
    """The outcome of a conversion.

    Attributes:
        state: The weights that fit, as a float32 checkpoint at step 0.
        lacking: The model's other weights, each with its shape and the reason that it got no value.
        unused: The source's tensors that no rule dropped and whose new name is not in the model.
    """

    state: Checkpoint
    lacking: Table
    unused: Table


def match(
    source: Checkpoint,
    rules: Conversion,
    parameters: Mapping[str, Parameter],
    grey_readers: Collection[str] = (),
) -> Match:
    """Applies `rules` to `source`, and checks each name and shape against `parameters`.

    Args:
        grey_readers: The layers that read an image of one channel. Filters for three fit those.
    """
    old_names = rules.rename.apply(source.entries)
    for name, calls in rules.permute.calls.items():
        if isinstance(name, str) and calls and name not in old_names:
            log.warning(
                "%s: no tensor is renamed to %r, so this rule is unused.", calls[0].origin(), name
            )
    parts = {name: [name] if name in old_names else rules.parts_of(name) for name in parameters}
    parts = {name: each for name, each in parts.items() if each and old_names.keys() >= set(each)}
    used = {new for each in parts.values() for new in each}
    spare = {new: source.entries[old] for new, old in old_names.items() if new not in used}

    arrays: dict[str, Array] = {}
    lacking = []
    for name, parameter in parameters.items():
        if name in parts:
            olds = [old_names[new] for new in parts[name]]
            pieces = [rules.permute.apply(new, source.read(old_names[new])) for new in parts[name]]
            array = _joined(pieces, olds, rules.origin("join"))
            if parameter.layer in grey_readers and _is_for_colour(array, parameter):
                log.info("%s reads one channel, so it gets the sum of the filters for three.", name)
                array = array.astype(np.float32).sum(axis=2, keepdims=True)
            if not (problem := _misfit(" with ".join(olds), array, parameter)):
                arrays[name] = array.astype(np.float32, order="C", copy=False)
                continue
        else:
            sizes = sorted(parameter.shape)
            close = nearest(name, (new for new in spare if sorted(spare[new].shape) == sizes))
            problem = f"missing; is it {close[0]}?" if close else "missing"
        lacking.append((name, list(parameter.shape), problem))
    lacking.sort(key=lambda row: row[0] not in parts)  # A misfit tells more than an absence.
    unused = [(old_names[new], new, list(entry.shape)) for new, entry in spare.items()]
    # A missing weight may be the classifier's, and then the source's class names no longer apply.
    metadata = Metadata(classes=() if lacking else source.metadata.classes)
    return Match(
        Checkpoint.in_memory(arrays, metadata),
        Table(("weight left out", "shape", "reason"), lacking),
        Table(("unused tensor", "renamed to", "shape in the source"), unused),
    )


def _joined(pieces: Sequence[Array], names: Sequence[str], origin: Origin) -> Array:
    if len(pieces) == 1:
        return pieces[0]
    try:
        return np.concatenate(pieces, axis=-1)
    except ValueError:
        raise UserError(
            f"cannot join {listing(names)}, which come out as "
            f"{listing([list(each.shape) for each in pieces])}. They may differ in their last axis "
            "only: correct convert.join or convert.permute.",
            origin,
        ) from None


def _is_for_colour(array: Array, parameter: Parameter) -> bool:
    """Tells whether `array` holds the filters of `parameter`, but for three input channels."""
    shape = parameter.shape
    return len(shape) == 4 and shape[2] == 1 and array.shape == (*shape[:2], 3, shape[3])


def _misfit(old: str, array: Array, parameter: Parameter) -> str | None:
    """Returns why `array`, named `old` in the source, cannot be `parameter`; None if it can."""
    if not np.can_cast(array.dtype, np.float32, "same_kind"):
        return f"{old} holds {array.dtype.name}, and no real numbers"
    if array.shape != parameter.shape:
        hint = "; it needs a permute rule" if array.size == np.prod(parameter.shape) else ""
        return f"{old} comes out as {list(array.shape)}{hint}"
    with np.errstate(over="ignore"):
        is_finite = np.isfinite(array.astype(np.float32, copy=False)).all()
    return None if is_finite else f"{old} holds NaN or infinity, as float32"
