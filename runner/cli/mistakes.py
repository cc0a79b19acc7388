"""Finds the further mistakes of a command line that has one, so that one run reports them all."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress

from runner.config.config import reader_of
from runner.config.language.reader import DanglingReference
from runner.errors import Findings, Origin, UserError
from runner.experiment.experiment import Experiment
from runner.experiment.sections import SECTIONS
from runner.net.layers import LAYERS
from runner.net.modules import Model, flatten


def raise_all(
    words: Sequence[str],
    errors: Sequence[UserError],
    check: Callable[[Sequence[str]], Sequence[UserError]],
) -> None:
    """Raises a line's `errors`, with the mistakes that they hide and without their consequences.

    The line is checked again without its wrong overrides, until none is left. Any other error
    counts only if it is there both with and without them.

    Args:
        check: Returns the errors of a line.
    """
    found, left, last = list(errors), list(words), errors
    while wrong := {word for each in last if (word := _override_of(each)) in left}:
        left = [word for word in left if not any(_depends(word, each) for each in wrong)]
        last = check(left)
        found += filter(_override_of, last)
    findings, lasting = Findings(), set(map(str, last))
    for error in found:
        if _override_of(error) or str(error) in lasting:
            findings.add(error)
    findings.raise_any()


def check_parts(experiment: Experiment, findings: Findings) -> None:
    """Checks each section and each layer alone, where `Experiment.check` stops at the first."""
    given = {"dataset.task.num_classes": 2, "dataset.name": experiment.name}
    root = reader_of(experiment.config, given).root
    for key, cls in SECTIONS.items():
        with findings.gathering():
            if key not in ("dataset", "model") and root.get(key):
                experiment.section(cls)
    for part in ("dataset", "task"):
        with findings.gathering():
            if experiment.has("dataset"):
                getattr(experiment, part)
    with findings.gathering(), suppress(DanglingReference):
        if experiment.has("model"):
            for placement in flatten(Model.read(root.child("model"))).placements:
                layer = Findings()
                with layer.gathering(), suppress(DanglingReference):
                    LAYERS.read(placement.definition)
                known = {each.origin for each in findings.errors}  # Layers share definitions.
                findings.errors += [each for each in layer.errors if each.origin not in known]


def _override_of(error: UserError) -> str:
    """Returns the `key=value` word that an error is blamed on, or "" if there is none."""
    origin = error.origin
    return origin.source if isinstance(origin, Origin) and origin.kind == "argument" else ""


def _depends(word: str, override: str) -> bool:
    """Tells whether `word` is the `override`, sets a part of what that sets, or mentions it."""
    key, equals, value = word.partition("=")
    owner = override.partition("=")[0].removesuffix(".type")
    mentions = owner.rpartition(".")[2] in re.findall(r"[\w-]+", value)
    return word == override or bool(equals and (key.startswith(f"{owner}.") or mentions))
