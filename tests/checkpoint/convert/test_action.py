"""`convert` on the command line, and the actions that go on from it."""

import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.tools import arrays_of, assert_same_arrays, once

pytestmark = pytest.mark.grappler(False)

DOCS = Path(__file__).parents[3] / "docs/fine-tuning.md"
LINE = "tiny.yaml from_torch.yaml"


@pytest.fixture
def weights(tiny):
    """Writes weights that solve the blobs, laid out as by PyTorch, and the rules of the docs.

    Returns them as the model has them.
    """
    kernel = np.zeros((3, 3, 1, 4), np.float32)
    kernel[1, 1, 0, 0], kernel[0, 1, 0, 1] = 1, 2
    head = np.zeros((3, 3, 4, 3), np.float32)
    head[range(3), :, 0, range(3)] = 1  # The class is the brightest band.
    head, biases = head.reshape(36, 3), np.full(4, 5, np.float32)
    state = {
        "features.0.weight": kernel.transpose(3, 2, 0, 1),
        "features.0.bias": biases.astype(np.float16),
        "fc.weight": head.T.astype(np.float64),
        "fc.bias": biases[:3],
        "bn.num_batches_tracked": 9,
    }
    np.savez("weights.npz", **state)
    rules = re.findall(r"```yaml\n(convert:\n.*?)```", DOCS.read_text(), re.DOTALL)[0]
    Path("from_torch.yaml").write_text(rules.replace("weights.pth", "weights.npz"))
    names = ("conv/weights", "conv/biases", "logits/weights", "logits/biases")
    return {f"tiny/{k}": v for k, v in zip(names, (kernel, biases, head, biases[:3]), strict=True)}


def change_source(**changes):
    arrays = dict(np.load("weights.npz")) | changes
    np.savez("weights.npz", **{key: value for key, value in arrays.items() if value is not None})


def write_photos(classes):
    for index in range(10 * len(classes)):
        folder = Path("photos", classes[index % len(classes)])
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), 10 * index).save(folder / f"{index}.png")


def test_convert_eval_and_a_later_line(cli, tiny, weights):
    result = cli(f"{LINE} convert eval")
    assert "Converted 4 of 4 weights" in result.err
    assert "top1: 100.00%" in result.out
    saved = arrays_of(tiny / "converted.hdf5")
    assert_same_arrays(saved, weights)
    assert {each.dtype.name for each in saved.values()} == {"float32"}
    assert cli("tiny.yaml eval").out == result.out


def test_exported_rules_convert_alike(cli, tiny, weights):
    cli(f"{LINE} export")
    cli("export.yaml convert")
    assert_same_arrays(arrays_of(tiny / "converted.hdf5"), weights)


@pytest.mark.parametrize("lines", [["convert train"], ["convert", "train"]], ids=["one", "two"])
def test_fine_tuning_starts_a_head_of_another_size_afresh(cli, weights, lines):
    write_photos(["cats", "dogs"])
    words = (
        "dataset.name=photos dataset.path.train=photos dataset.path.validate=photos "
        "dataset.task.num_classes=2 train.freeze=['*','!logits']"
    )
    said = "".join(cli(f"{LINE} {words} {line}").err for line in lines)
    assert re.search(r"start afresh: tiny/logits/weights.*tiny/logits/biases", said)
    first, last = (arrays_of(f"checkpoints/tiny/photos/checkpoint-{n}.hdf5") for n in (1, 2))
    for name in ("tiny/conv/weights", "tiny/conv/biases"):
        np.testing.assert_array_equal(last[name], weights[name])
    assert last["tiny/logits/weights"].shape == (36, 2)
    assert (last["tiny/logits/weights"] != first["tiny/logits/weights"]).any()


def test_eval_refuses_a_conversion_that_left_weights_out(cli, weights):
    change_source(**{"fc.bias": None})
    result = cli(f"{LINE} convert eval", status=2)
    assert "does not fit the model: tiny/logits/biases is missing" in result.err


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fc.weight": np.zeros((36, 3))}, "comes out as [3, 36]; it needs a permute rule"),
        ({"fc.bias": np.zeros(7)}, "fc.bias comes out as [7]"),
        ({"fc.bias": np.array(["a", "b", "c"])}, "no real numbers"),
        ({"fc.bias": np.array([0, np.nan, 0])}, "fc.bias holds NaN or infinity"),
        ({"fc.bias": np.array([0, 1e300, 0])}, "fc.bias holds NaN or infinity"),
        ({"fc.bias": None, "fc.bais": np.zeros(3)}, "missing; is it tiny/logits.bais?"),
    ],
)
def test_a_weight_that_is_left_out_gets_its_reason(cli, weights, changes, message):
    change_source(**changes)
    result = cli(f"{LINE} convert")
    assert message in result.out
    assert "Converted 3 of 4 weights" in result.err


def test_when_nothing_fits_both_sides_are_listed_and_nothing_is_saved(cli, tiny, weights):
    result = cli("tiny.yaml convert.from=weights.npz convert", status=2)
    assert "tiny/conv/weights" in result.out and "features.0.weight" in result.out
    assert "write convert.rename" in result.err
    assert not tiny.exists()


def test_only_the_first_of_many_names_are_listed(cli, tiny):
    np.savez("many.npz", **{f"block{n}": np.zeros(2) for n in range(300)})
    out = cli("tiny.yaml convert.from=many.npz convert", status=2).out
    assert len(out.splitlines()) < 25 and "block7" in out and "And 292 more" in out
    out = cli("tiny.yaml convert.from=many.npz system.log.level=debug convert", status=2).out
    assert "block299" in out


def test_a_permute_rule_for_no_tensor_is_reported(cli, weights):
    result = cli(LINE, "convert.permute.fc=[{type: ravel}]", "convert")
    assert "'fc', so this rule is unused" in result.err


def test_runners_own_checkpoint_moves_to_another_model_without_its_progress(cli, tiny):
    once(cli, "tiny.yaml system.max_epochs=1 train")
    words = f"tiny.yaml model.name=other convert.from={tiny}/checkpoint-1 convert.rename.tiny=other"
    assert "at epoch 0," in cli(f"{words} convert train").err
    old, new = arrays_of(tiny / "checkpoint-1.hdf5"), "checkpoints/other/blobs/converted.hdf5"
    wanted = {k.replace("tiny", "other"): v for k, v in old.items() if "Momentum" not in k}
    assert_same_arrays(arrays_of(new), wanted)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "convert needs convert.from"),
        ("convert.from=absent.pth", "there is no file 'absent.pth'"),
        ("convert.form=blobs.npz", "Did you mean"),
        ("convert.from=blobs.npz convert.rules=absent.yaml", "no rules file"),
    ],
)
def test_mistakes_stop_the_line_before_it_starts(cli, tiny, words, message):
    assert message in cli(f"tiny.yaml {words} train convert", status=2).err
    assert not tiny.exists()


@pytest.mark.parametrize(
    "source", ["checkpoints/tiny/blobs/checkpoint-2.hdf5", "exports/tiny.packed.hdf5"]
)
def test_runners_own_files_convert(cli, tiny, source):
    scores = cli("tiny.yaml train eval export.format=packed export-model").out.splitlines()[0]
    result = cli(f"tiny.yaml system.search_path.checkpoint=new convert.from={source} convert eval")
    assert (scores in result.out, "weights:Momentum" in result.out) == (True, False)
