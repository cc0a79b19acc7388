import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian", "unknown action 'trian'. Did you mean 'train'"),
        ("lenet5", "Did you mean 'lenet5.yaml'"),
        ("digit.yaml", "Did you mean 'digits.yaml'"),
        ("--verbose", "cannot read the options --verbose"),
        ("system.num_gpu=2", "argument 'system.num_gpu=2': .*Did you mean 'num_gpus'"),
        ("sytem.num_gpus=2", "nothing reads 'sytem'. Did you mean 'system'"),
        ("train._inital=2", "nothing reads 'train._inital'"),
        ("train.learning_rat=1", "Did you mean 'learning_rate'"),
        ("model.layers.covn.stride=1", "Did you mean 'conv'"),
        ("model.layers.conv.kernal_size=1", "layer 'conv' has no .*'kernel_size'"),
        ("model.layers.conv.type=convolutoin", "unknown layer type .*'convolution'"),
        ("model.layers.conv.activation_fn=rleu", "unknown activation 'rleu'. Did you mean 'relu'"),
        ("model.layers.conv.padding=full", "same, valid or a number"),
        ("model.layers.drop.keep_prob=1.5", "less than or equal to 1"),
        (
            "model.layers.conv={kernel_size: 9, padding: valid}",
            "tiny.yaml:10: layer 'tiny/conv' .*9 x 9.*N x 6 x 6 x 1",
        ),
        ("model.layers.logits.num_outputs=2", "gives N x 2, and the task needs N x 3"),
        ("system.num_gpus=0", "greater than 0"),
        ("system.num_gpus=two", "valid integer"),
        ("system.num_gpus=true", "should be a number"),
        ("system.max_epochs=.nan", "finite"),
        ("system.checkpoint=3", "mapping"),
        ("train.optimizer=adma", "Did you mean 'adam'"),
        ("train.optimizer=3", "should name a"),
        ("train.learning_rate=-1", "at least 0"),
        ("train.learning_rate=exponential", "needs 'learning_rate'"),
        ("dataset.path.validate=gone.npz", "found no 'gone.npz' in .*datasets/"),
        ("epochs=3", "Did you mean 'system.max_epochs'"),
        ("model.name=é", "should match"),
        ("model.name=other", "no checkpoint in checkpoints/other"),
        ("model.layers.conv.kernel_size=30000", "past the limit"),
        ("system.search_path.checkpoint=[]", "at least 1 item"),
        ("dataset.task={moment.mean: [1, 2], preprocess.validate: normalize_channels}", "2 values"),
        ("system.seed=$(nowhere)", "leads nowhere"),
    ],
)
def test_a_mistake_anywhere_in_the_line_stops_it_before_training(cli, tiny, words, message):
    error = cli("tiny.yaml train", words, "eval", status=2).err
    assert re.fullmatch(f"error: .*{message}.*\n", error)
    assert not tiny.exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tiny.yaml eval", "no checkpoint in checkpoints/tiny/blobs"),
        ("tiny.yaml eval-all", "no checkpoint-<epoch>"),
        ("tiny.yaml system.checkpoint.load=3 train", "no checkpoint 'checkpoint-3'"),
        ("tiny.yaml train test", "no images to test in runs/tiny/inputs"),
        ("tiny.yaml system.checkpoint.save=false train eval-all", "no checkpoint-<epoch>"),
        ("lenet5.yaml model.layers.conv0.strid=3 export", "Did you mean 'stride'"),
        ("digits.yaml dataset.pth=3 export", "Did you mean 'path'"),
        ("tiny.yaml", "no action"),
        ("lenet5.yaml train", "no dataset is given"),
        ("digits.yaml train", "no model is given"),
        ("lenet5.yaml mnist.yaml train", "datasets/mnist/"),
    ],
)
def test_what_is_missing_is_named(cli, tiny, line, message):
    assert message in cli(line, status=2).err


@pytest.mark.parametrize(
    ("text", "status", "message"),
    [
        ("system: {num_gpu: 2}", 2, "error: more.yaml:1:"),
        ("system: {colour: red}", 0, "warning: more.yaml:1:"),
        ("model.layers.conv.colour: red", 2, "error: more.yaml:1:"),
        ("train: {learning_rat: 1}", 0, "warning: more.yaml:1:"),
        ("model.layers.flat: {type: flatten, _note: 1}", 0, ""),
        ("model.layers.unbuilt: {type: nonsense}", 0, ""),
        ("system: {num_gpu: 2, num_gpus: $(system.num_gpu)}", 0, ""),
        ("system.search_path.checkpoint.save: $(gone)", 2, "error: more.yaml:1:"),
        ("notes: {anything: goes}", 0, ""),
        ("dataset.task.preprocess.final_cpu: $(gone)", 0, "warning: more.yaml:1:"),
    ],
)
def test_unknown_keys_in_files(cli, tiny, text, status, message):
    Path("more.yaml").write_text(text)
    error = cli("tiny.yaml more.yaml export", status=status).err.replace("Wrote export.yaml.\n", "")
    assert error.startswith(message)
    assert bool(error) == bool(message)


def test_an_override_may_create_a_key_that_is_referred_to(cli, tiny):
    assert "8 x 6 x 6 x 7" in cli("tiny.yaml _w=7 model.layers.conv.num_outputs=$(_w) info").out


def test_help_export_and_mistakes_import_nothing_heavy():
    script = """
import sys
from runner.cli.main import main
lines = ["--help", "lenet5.yaml digits.yaml export", "lenet5.yaml digits.yaml oops=1 train"]
assert [main(line.split()) for line in lines] == [0, 0, 2]
print({"tensorflow", "numpy", "h5py", "rich", "PIL"} & set(sys.modules) or "light")
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.endswith("light\n")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (
            "system.num_gpu=2 train.learning_rat=1 train evl",
            ["'eval'", "num_gpus", "learning_rate"],
        ),
        ("system={num_gpus:0,seed:x} sytem.a.b=1 train", ["num_gpus:0", "seed:x", "'sytem'"]),
        ("model.layers.covn.stride=1 system.seed=x train", ["'seed'", "'conv'"]),
        ("bad.yaml train", ["bad.yaml:1", "bad.yaml:2", "bad.yaml:3", "bad.yaml:4"]),
        ("gone.yaml lost.yml system.seed=x _w=1 train", ["gone.yaml", "lost.yml", "'seed'"]),
        ("dataset.name=/x system.seed=x evl", ["'eval'", "dataset.name", "'seed'"]),
        # These have consequences, which are no mistakes of their own.
        ("system.seed 2 train.freeze=[a, b] trian", ["no spaces", "broken YAML", "'train'"]),
        ("momentum.yaml system.batch_size_per_gpu=x train", ["batch_size_per_gpu"]),
        ("train.optimizer= train.optimizer.type=adma train.optimizer.beta1=0.8 train", ["adam"]),
        ("model.layers.new={type: x} model.graph.with=[new,flat,logits] train", ["type 'x'"]),
    ],
)
def test_each_independent_mistake_is_reported_once(cli, tiny, words, expected):
    Path("bad.yaml").write_text(
        "system.seed: x\nsystem.num_gpus: 0\n"
        "model.layers.conv.strid: 1\nmodel.layers.pool.stride: 0"
    )
    line = [word.replace(":_", ": ") for word in words.replace(": ", ":_").split()]
    errors = cli("tiny.yaml", *line, status=2).err.splitlines()
    assert len(errors) == len(expected), errors
    assert all(x.startswith("error: ") and y in x for x, y in zip(errors, expected, strict=True))
