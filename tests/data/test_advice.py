"""What a user is told of data that would spoil a score, and of what is only usual."""

import logging
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from runner import Config, UserError
from runner.checkpoint.stored import Checkpoint, Metadata
from runner.data.audit import full, quick
from runner.engine import loading
from runner.experiment.experiment import Experiment


def catalog_of(levels, *words):
    for name, level in levels.items():
        Path(f"set/{name}").parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full((2, 2), level, np.uint16)).save(f"set/{name}.png")
    return Experiment(Config("folder.yaml", "dataset.path.train=set", *words)).catalog


def test_a_line_that_only_scores_is_warned_of_copies(caplog):
    catalog = catalog_of({"train/a/1": 1, "train/b/1": 2, "val/a/2": 1, "val/b/2": 3})
    quick.check_validation(catalog, catalog.source("validate"))
    assert "1 of the 2 validation examples are copies" in caplog.text


@pytest.mark.parametrize(("peak", "count"), [(4095, 1), (40_000, 0)])
def test_twelve_bits_in_sixteen_are_found(peak, count):
    catalog = catalog_of({"a/1": 9, "b/1": peak}, "dataset.hold_out=0")
    splits = {"train": full.SplitContents(catalog, "train", catalog.source("train"), 1)}
    flaws = [each.flaw for each in full.findings(catalog, splits, catalog.label_names)]
    assert sum("at most 6.2% of their range" in each for each in flaws) == count


def test_classes_of_one_image_leave_none_to_hold_out():
    with pytest.raises(UserError, match="No class has two"):
        catalog_of({"a/1": 1, "b/1": 2}).source("validate")


def test_a_new_class_among_many_is_named():
    checkpoint = Checkpoint.in_memory({}, Metadata(classes=tuple("abcdefg")))
    with pytest.raises(UserError, match=r"\(new: h; gone: g\)"):
        loading.check_classes(checkpoint, tuple("abcdefh"))


def test_only_a_new_last_layer_is_no_cause_for_a_warning(tiny):
    parameters = Experiment(Config("tiny.yaml")).parameters
    levels = [
        loading.level_for_fresh([f"tiny/{k}/weights"], parameters) for k in ("logits", "conv")
    ]
    assert levels == [logging.INFO, logging.WARNING]
