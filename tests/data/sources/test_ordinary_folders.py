"""Class folders that only look like something else are still read."""

from pathlib import Path

import pytest

from runner import Config, UserError
from runner.experiment.experiment import Experiment
from tests.imagenet_forms import write


def experiment(names, header=None, row="{path},CC0", suffix="png"):
    paths = [f"{name}/{i}.{suffix}" for name in names.split() for i in (1, 2, 3)]
    for path in paths:
        write(f"set/{path}", "x")
    if header:
        rows = (row.format(path=path, folder=Path(path).parent) for path in paths)
        write("set/table.csv", "\n".join([header, *rows]))
    return Experiment(Config("folder.yaml", "dataset.path.train=set"))


@pytest.mark.parametrize(
    ("names", "table"),
    [
        ("gloves gowns masks", ["file,label"]),
        ("day_1 day_3", ["file,licence"]),
        ("day_1 day_3", ["file,label", "{path},{folder}"]),
        ("part_1 part_2", ["epoch,class_loss", "1,0.5"]),
        ("masks no_masks", []),
    ],
)
def test_they_are_read(names, table):
    assert experiment(names, *table).catalog.stored("train").class_names == tuple(names.split())


def test_a_table_of_other_labels_is_read():
    found = experiment("day_1 day_3", "file,label", "{path},x{folder}")
    assert found.classes.names == ("xday_1", "xday_3")


def test_validation_may_have_one_class_of_any_name():
    source = experiment("train/faces train/masks val/masks", suffix="jpg").source("validate")
    assert source.labels.tolist() == [1, 1, 1]


def test_a_run_of_the_first_release_keeps_its_folders():
    found = experiment("images labels tables", suffix="jpg")
    with pytest.raises(UserError, match=r"dataset\.format=folders"):
        found.source("train")
    assert found.under(1).classes.names == ("images", "labels", "tables")
