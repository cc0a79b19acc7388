import re
import time
from pathlib import Path

import numpy as np
import pytest

from runner import Config
from runner.errors import UserError
from runner.experiment.experiment import Experiment
from runner.export import latency, runtimes
from runner.export.formats import EXPORTERS, Model, size_of
from runner.export.session import Export
from runner.lazy import tf

pytestmark = pytest.mark.grappler(False)


def products(name, count):
    """Writes a file that multiplies by a matrix `count` times, and returns its path."""

    def build(arrays, inputs):
        x = inputs["x"]
        for _ in range(count):
            x = tf.nn.relu(tf.nn.conv2d(x, arrays["w"], 1, "SAME"))
        return {"y": x}

    arrays = {"w": np.full((3, 3, 32, 32), 1 / 288, np.float32)}
    model = Model(arrays, build, {"x": runtimes.InputSpec((None, 48, 48, 32), "float32")})
    EXPORTERS[name].write(model, path := Path(f"{name}-{count}"))
    return path


@pytest.mark.parametrize("name", [k for k, each in EXPORTERS.items() if each.has_runtime])
def test_more_work_takes_longer_and_stays_on_the_callers_thread(name):
    paths = [products(name, 1), products(name, 8)]
    short, long = latency.measure(paths)
    assert 0 < 2 * short < long
    call = runtimes.load(paths[1]).bound({"x": np.ones((1, 48, 48, 32), np.float32)})
    call()
    own, everyones = time.thread_time(), time.process_time()
    for _ in range(10):
        call()
    assert time.thread_time() - own > 0.8 * (time.process_time() - everyones)


def test_a_draft_is_silent_and_as_large_as_the_export(cli, tiny, capsys):
    words = "tiny.yaml system.checkpoint.load= export.format=tflite export.int8=true"
    words += " model.layers.pool.type=average_pool model.layers.pool.kernel_size=global"
    printed = cli(words, "export-model").out
    assert re.search(r"\nlatency: \S+ ms in (TFLite|LiteRT) \(one thread, batch 1\)\n$", printed)
    Path("drafts").mkdir()
    with Export(Experiment.of(Config(*words.split()))) as session:
        capsys.readouterr()
        path = session.draft(Path("drafts"))
    assert capsys.readouterr() == ("", "")
    assert [each for each in Path("drafts").rglob("*") if each.is_file()] == [path]
    assert size_of(path) == pytest.approx(size_of(Path("exports/tiny.int8.tflite")), rel=0.05)
    # An average pool would be left out of XNNPACK's share, and cut that in two.
    ops = [each["op_name"] for each in runtimes.load(path)._interpreter._get_ops_details()]
    assert "MEAN" in ops and ops.count("DELEGATE") == 1


def test_a_packed_file_has_no_latency(cli, tiny):
    line = "tiny.yaml system.checkpoint.load= export.format=packed export-model"
    assert "latency" not in cli(line).out
    with pytest.raises(UserError, match="is no SavedModel"):
        latency.measure([Path("exports/tiny.packed.hdf5")])
