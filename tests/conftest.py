import compileall
import gc
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import runner
from runner.cli.main import main
from runner.config import plugins
from runner.lazy import v1
from runner.training.trainer import Trainer
from tests import shortcuts, tools

TINY = """\
dataset:
    name: blobs
    path: {train: blobs.npz, validate: blobs.npz}
    task:
        num_classes: 3
        preprocess.shape: {height: 6, width: 6, channels: 1}
model:
    name: tiny
    layers:
        conv: {type: convolution, kernel_size: 3, num_outputs: 4}
        pool: {type: max_pool, kernel_size: 2}
        flat: {type: flatten}
        drop: {type: dropout, keep_prob: 1}
        logits:
            type: fully_connected
            num_outputs: $(dataset.task.num_classes)
            activation_fn: null
    graph: {from: input, with: [conv, pool, flat, drop, logits], to: output}
system: {batch_size_per_gpu: 8, max_epochs: 2}
train: {optimizer: momentum, learning_rate: 0.05}
"""
_DONE_WITHOUT_GRAPPLER = {}
"""What `tools.once` keeps of such tests, since the last bits may differ."""


@dataclass
class Result:
    status: int
    out: str
    err: str


def pytest_configure(config):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Some tests import onnxruntime themselves.
    # Building a graph makes many objects that last, which the default of 700 scans over and over.
    gc.set_threshold(50_000, 5, 10)
    if not hasattr(config, "workerinput"):
        # Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile runner anew.
        compileall.compile_dir(Path(runner.__file__).parent, quiet=2)


@pytest.fixture(autouse=True, scope="session")
def _with_shortcuts():
    with pytest.MonkeyPatch.context() as patch:
        shortcuts.build_ops_quickly(patch)
        shortcuts.start_input_on_lasting_threads(patch)
        yield


@pytest.fixture(autouse=True, scope="module")
def _with_survivors_frozen():
    """Spares later collections what is here to stay, such as TensorFlow's modules."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))


@pytest.fixture(autouse=True)
def _without_plugins():
    plugins.load_installed()
    plugins.forget(lambda each: True)
    yield
    plugins.forget(lambda each: True)


@pytest.fixture(autouse=True)
def _with_grappler_as_marked(request, monkeypatch):
    """`grappler(False)` saves a quarter of a tiny session's time.

    It is for tests of files, messages and the course of a run. Tests of what a graph computes, or
    of its cost, keep the graph that users get, and so does any process that a test starts.
    """
    marker = request.node.get_closest_marker("grappler")
    if marker is None or marker.args[0]:
        return
    start = v1.Session.__init__

    def unoptimized(session, target="", graph=None, config=None):
        own = v1.ConfigProto()
        own.MergeFrom(config or v1.ConfigProto())
        own.graph_options.rewrite_options.disable_meta_optimizer = True
        start(session, target, graph, own)

    monkeypatch.setattr(v1.Session, "__init__", unoptimized)
    monkeypatch.setattr(tools, "DONE", _DONE_WITHOUT_GRAPPLER)


@pytest.fixture
def tiny():
    """Writes tiny.yaml, with 40 training and 23 validation images, and returns its run folder."""
    random = np.random.default_rng(0)
    labels = np.arange(63) % 3
    images = random.integers(0, 140, (63, 6, 6), dtype=np.uint8)
    for image, label in zip(images, labels, strict=True):
        image[2 * label : 2 * label + 2] += 100
    np.savez(
        "blobs.npz", x_train=images[:40], y_train=labels[:40], x_val=images[40:], y_val=labels[40:]
    )
    Path("tiny.yaml").write_text(TINY)
    return Path("checkpoints/tiny/blobs")


@pytest.fixture
def cli(capsys):
    """Runs a command line in process, and checks its exit status."""

    def run(line, *words, status=0):
        result = Result(main([*line.split(), *words]), *capsys.readouterr())
        assert result.status == status, result.err
        return result

    return run


class Killed(BaseException):
    """Stands for SIGKILL: nothing in runner catches it."""


@pytest.fixture
def at_step(monkeypatch):
    """`at_step(n, function)` calls that once, after the n-th training step from now."""
    advance, due = Trainer.advance, []

    def counted(session, *arguments, **options):
        metrics = advance(session, *arguments, **options)
        for entry in due:
            entry[0] -= 1
            if not entry[0]:
                entry[1]()
        return metrics

    monkeypatch.setattr(Trainer, "advance", counted)
    monkeypatch.setattr("runner.control.job._POLL_SECONDS", 0)
    monkeypatch.setattr("runner.training.pace._RUN_SECONDS", 0)
    return lambda steps, function: due.append([steps, function])


@pytest.fixture
def killed(cli, at_step, capsys):
    """Runs a command line that dies after so many steps, and returns its standard error."""

    def die():
        raise Killed

    def run(steps, *words):
        at_step(steps, die)
        with pytest.raises(Killed):
            cli(*words)
        return capsys.readouterr().err

    return run
