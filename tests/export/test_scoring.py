import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import runner
from runner import Config, Evaluate, UserError

pytestmark = pytest.mark.grappler(False)

FRESH = "tiny.yaml system.checkpoint.load="


def test_each_format_scores_as_its_checkpoint_and_leaves_the_run_alone(cli, tiny):
    expected = runner.run("tiny.yaml", "train", "eval")["eval"]
    stored = (tiny / "eval.json").read_bytes()
    for name in ("saved_model", "tflite", "onnx", "packed"):
        words = f"export.format={name} export.path={name} export-model eval.model={name} eval"
        found = runner.run("tiny.yaml", *words.split())["eval"]
        assert found.count == 23
        assert found.with_further == pytest.approx(expected.with_further, abs=1e-5)
    assert (tiny / "eval.json").read_bytes() == stored
    out = cli("tiny.yaml system.search_path.checkpoint=nowhere eval.model=onnx eval").out
    assert "These are the scores of onnx, in onnxruntime.\n" in out
    assert not Path("nowhere").exists()


def test_the_files_class_order_holds(cli, tiny):
    with np.load("blobs.npz") as data:
        for index, (image, label) in enumerate(zip(data["x_val"], data["y_val"], strict=True)):
            Path(f"images/{'abc'[label]}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(f"images/{'abc'[label]}/{index}.png")
    Path("names.txt").write_text("c\na\nb")
    line = f"{FRESH} dataset.path.train=images dataset.path.validate=images"
    first = cli(f"{line} dataset.path.labels=names.txt eval export.format=onnx export-model").out
    second = cli(f"{line} eval.model=exports/tiny.onnx eval").out
    assert first.splitlines()[:3] == second.splitlines()[:3]


def test_a_file_that_does_not_fit_the_line_is_refused(cli, tiny):
    cli(f"{FRESH} export.format=tflite export.path=file export-model")

    def refusal(words=""):
        return cli(f"tiny.yaml {words} eval.model=file eval", status=2).err

    assert "shape is [6, 6, 1] in the file, and [8, 6, 1] on" in refusal(
        "dataset.task.preprocess.shape.height=8"
    )
    assert "classes is 3 in the file, and 4 on" in refusal("dataset.task.num_classes=4")
    assert "step 2 is absent in the file, and {type: standardize_image}" in refusal(
        "dataset.task.preprocess.final_gpu=standardize_image train"
    )
    assert not tiny.exists()

    # The first release wrote only these keys.
    about = {
        "classes": [],
        "first_class_at": 0,
        "task": {},
        "input": {"shape": [6, 6, 1]},
        "moment": {"mean": [], "std": []},
        "steps": [{"type": "fit", "fill": True}],
    }
    assert json.loads(Path("file.json").read_text())["moment"] == about["moment"]
    Path("file.json").write_text(json.dumps(about))
    assert "[23 images]" in cli("tiny.yaml eval.model=file eval").out
    assert "gives outputs [3], and the line's model outputs [4]" in refusal(
        "dataset.task.num_classes=4"
    )

    Path("file.json").write_text("[]")
    assert "file.json: is not as export-model writes it" in refusal()
    Path("file.json").unlink()
    assert "only file.json tells its classes" in refusal()
    Path("file").write_bytes(Path("file").read_bytes()[:200])
    assert "cannot open it" in refusal()
    Path("file").write_text("text")
    assert "is no SavedModel, TFLite file or ONNX file" in refusal()
    Path("file").unlink()
    assert "there is no file" in refusal("train") and not tiny.exists()


def test_nothing_else_passes_for_scoring_the_file(cli, tiny):
    assert "train does not use that file" in cli("tiny.yaml eval.model=file train").err
    for action in ("eval-all", "sweep"):
        error = cli(f"tiny.yaml eval.model=file {action}", status=2).err
        assert f"{action} scores checkpoints" in error
    with pytest.raises(UserError, match="Evaluate scores checkpoints"):
        Evaluate(Config("tiny.yaml", "eval.model=file"))
