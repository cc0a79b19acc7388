import json
from pathlib import Path

import numpy as np
import pytest

from runner import Config, UserError
from runner.experiment.experiment import Experiment
from tests.imagenet_forms import write
from tests.tools import arrays_of, assert_same_arrays

pytestmark = pytest.mark.grappler(False)

LABELS = np.repeat(np.arange(4), [23, 11, 7, 2])


def catalog(path, fold, *words):
    words = f"dataset.path.train={path}", f"dataset.fold={fold}", *words
    return Experiment(Config("folder.yaml", *words)).catalog


def parts(path, *words):
    """Returns the numbers of the examples in each of five folds. An image holds its number."""

    def numbers(source):
        indices = np.arange(len(source))
        images = (source.read_encoded(indices) or source.read(indices))["input"]
        return sorted(int(each if isinstance(each, bytes) else each.item()) for each in images)

    found = []
    for part in range(1, 6):
        each = catalog(path, f"{part}/5", *words)
        found.append(numbers(each.source("validate")))
        assert sorted(found[-1] + numbers(each.source("train"))) == list(range(len(LABELS)))
    assert sorted(number for each in found for number in each) == list(range(len(LABELS)))
    return found


def as_table(order):
    for index in order:
        write(f"{index}.png", str(index))
    write("t.csv", "file,label\n" + "".join(f"{index},c{LABELS[index]}\n" for index in order))
    return "t.csv"


def as_arrays(order, labels=LABELS):
    np.savez("a.npz", x=order.astype(np.uint8)[:, None, None], y=labels[order])
    return "a.npz"


def as_folders(order):
    for index in order:
        write(f"set/train/{LABELS[index]}/{index}.png", str(index))
    write("set/val/0/x.png", "99")
    return "set"


@pytest.mark.parametrize("store", [as_table, as_arrays, as_folders])
def test_parts_are_even_in_each_class_whatever_the_order_and_the_seed(store):
    found = parts(store(np.arange(len(LABELS))))
    counts = np.array([np.bincount(LABELS[each], minlength=4) for each in found])
    assert np.ptp(counts, axis=0).max() == np.ptp(counts.sum(axis=1)) == 1
    shuffled = np.random.default_rng(0).permutation(len(LABELS))
    assert parts(store(shuffled), "system.seed=7") == found


def test_label_sets_are_spread_and_held_out_by_their_rarest_label():
    flags = np.random.default_rng(0).random((len(LABELS), 3)) < [0.6, 0.4, 0]
    flags[::9, 2] = True
    path, task = as_arrays(np.arange(len(LABELS)), flags), "dataset.task.type=multilabel"
    counts = np.array([flags[each].sum(axis=0) for each in parts(path, task)])
    assert counts[:, 2].tolist() == [1] * 5
    assert np.ptp(counts, axis=0).max() <= 2
    held_out = catalog(path, "null", task, "dataset.hold_out=0.01").held_out
    assert flags[held_out].any(axis=0).all()


@pytest.mark.parametrize(
    ("fold", "message"),
    [("0/5", "1/5 to 5/5"), ("6/5", "1/5 to 5/5"), ("2/1", "two parts"), ("0.4", "hold_out")],
)
def test_what_is_no_fold_is_refused(fold, message):
    with pytest.raises(UserError, match=f"dataset.fold={fold}.*{message}"):
        catalog("a.npz", fold)


def test_each_fold_is_a_run_of_its_own_and_a_leak_is_pointed_out(cli, tiny):
    line = "tiny.yaml system.max_epochs=1 dataset.fold="
    result = cli(f"{line}1/2 train dataset.fold=2/2 train eval")
    assert "own validation data is not used" in result.err
    assert "warning" not in result.err
    first, second = tiny / "fold-1-of-2", tiny / "fold-2-of-2"
    assert json.loads((second / "eval.json").read_text())["count"] == 20
    cli(f"{line}2/2 system.search_path.checkpoint=alone train")
    assert_same_arrays(*(arrays_of(Path(at, "checkpoint-1.hdf5")) for at in (second, "alone")))
    assert all(name in cli(f"{line}2/2 runs").out for name in (first.name, second.name))
    error = cli(f"{line}1/2 system.search_path.checkpoint=alone train", status=2).err
    assert "trained with dataset.fold=2/2, so it cannot go on with dataset.fold=1/2" in error
    warning = cli(f"{line}1/2 system.search_path.checkpoint=alone eval").err
    assert "scores will be too high" in warning


def test_a_fold_starts_from_the_converted_weights_and_not_the_trained_ones(cli, tiny):
    np.savez("weights.npz", **{"tiny/conv/biases": np.full(4, 5, np.float32)})
    cli("tiny.yaml convert.from=weights.npz system.max_steps=1 convert train")
    start = Experiment(Config("tiny.yaml", "dataset.fold=1/2")).checkpoint()
    assert start.path == tiny / "converted.hdf5"
