"""What can be checked of the TPU path without one."""

import threading
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from runner import Config, Evaluate, Train, UserError
from runner.data.pipeline.order import Shuffled
from runner.data.reader import Division
from runner.engine import relay
from runner.engine.engine import Engine
from runner.experiment.experiment import Experiment
from runner.lazy import tf, v1
from runner.tflex import choice
from runner.tflex.layout import Layout
from runner.tflex.tpu import address, replicas, topology
from tests.net.test_registry import EVERY_LAYER
from tests.tools import assert_same_arrays, trained

DEGRADED = (
    "system.tpu={topology: 4x4x1, missing_chips: [[0, 0, 0], [0, 1, 0], [1, 0, 0], [1, 1, 0]]}"
)


def system_of(*words):
    return Experiment(Config(*words)).system


def pretend(monkeypatch, *words):
    """Has a planned topology stand for the one that a TPU would report."""
    cores = topology.planned(system_of(*words).tpu)
    monkeypatch.setattr(choice, "_initialized", lambda hosts: cores)
    return [*words, "system.tpu.name=grpc://127.0.0.1:1"]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("10.48.7.2:8470", "gate:48007"),
        ("grpc://10.49.0.2:8470", "grpc://gate:49000"),
        ("10.48.0.3:8470", "gate:48003"),
        ("10.2.0.18:8470", "gate:2018"),
        ("10.65.0.5:8470", "gate:65005"),
        *(
            (each, each)
            for each in ("10.66.0.2:8470", "10.1.0.2:8470", "10.5.1.2:8470", "10.5.0.2:80")
        ),
    ],
)
def test_tunnels(given, expected):
    assert address.tunnelled(given, "gate") == expected
    assert address.tunnelled(given, None) == given


def test_where_the_address_comes_from():
    colab = {"COLAB_TPU_ADDR": "10.5.0.2:8470", "TPU_HOST": "gate"}
    assert (
        address.find(system_of(), {}) == address.find(system_of("system.device=cpu"), colab) == ()
    )
    assert address.find(system_of(), colab) == ("gate:5002",)
    assert address.find(system_of(), colab | {"TPU_NAME": "local"}) == ("local",)
    assert address.find(system_of("system.tpu.name=grpc://a:1,b:2"), colab) == ("a:1", "b:2")
    with pytest.raises(UserError, match="looks up no names"):
        address.find(system_of(), {"TPU_NAME": "my-tpu"})


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("system.device=tpu", "no TPU is named"),
        ("system.tpu.name=local", "finds no TPU on this machine"),
        ("system.tpu.name=grpc://127.0.0.1:1", "no TPU answers"),
    ],
)
def test_a_tpu_that_is_not_there(cli, tiny, word, cause):
    assert cause in cli(f"tiny.yaml {word} train", status=2).err


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("cores=1,2,1", "repeats 1"),
        ("cores=8", "no core 8"),
        ("replicas=9", "room for 8"),
        ("cores_per_replica=3", "one of 1, 2, 4"),
        ("cores_per_replica=16", "room for 0"),
        ("missing_chips=[[2,0,0]]", "no chip at [2, 0, 0]"),
    ],
)
def test_a_bad_plan(cli, word, cause):
    assert cause in cli(f"system.tpu.topology=2x2x1 system.tpu.{word} devices", status=2).err


def test_devices(cli):
    assert "/device:CPU:1" in cli("system.num_gpus=2 devices").out
    assert cli("system.num_workers=3 devices").out.count("a local process") == 3
    plan = cli(
        "system.tpu.topology=2x2 system.tpu.cores=6,7,0,1 system.tpu.cores_per_replica=2 devices"
    )
    assert "task:0/device:TPU:6, /job:worker/task:0/device:TPU:7" in plan.out
    assert plan.out.count("replica") == 2


@pytest.mark.parametrize(
    ("words", "count", "hosts"),
    [
        (["system.tpu.topology=2x2x1"], 8, 1),
        (["system.tpu.topology=4x4x1"], 32, 4),
        ([DEGRADED], 24, 3),
        ([DEGRADED, "system.tpu.cores_per_replica=2"], 12, 3),
    ],
)
def test_the_replicated_graph(tiny, monkeypatch, words, count, hosts):
    graphs = []

    def keep(layout, graph, **options):
        graphs.append(graph.as_graph_def())
        raise InterruptedError

    monkeypatch.setattr(replicas.Replicas, "session", keep)
    Path("every.yaml").write_text(EVERY_LAYER)
    model = ["model=", "every.yaml", "train.mixup=1"] if count == 8 else []
    with pytest.raises(InterruptedError):
        Train(Config("tiny.yaml", *model, *pretend(monkeypatch, *words)))
    functions = {each.signature.name: each.node_def for each in graphs[0].library.function}
    (metadata,) = (node for node in graphs[0].node if node.op == "TPUReplicateMetadata")
    assert metadata.attr["num_replicas"].i == count
    loops = {
        node.device: Counter(op.op for op in functions[node.attr["body"].func.name])
        for node in graphs[0].node
        if node.op == "While"
    }
    step = loops.pop("")
    assert step["InfeedDequeueTuple"] == 1
    assert step["CrossReplicaSum"] >= step["ResourceApplyMomentum"] + 2 > 2
    assert step["XlaSharding"] == (count == 12)
    assert not {"PyFunc", "IteratorGetNext", "Timestamp"} & set(step)
    assert not [op for op in step if "Gamma" in op]
    assert [each["InfeedEnqueueTuple"] for each in loops.values()] == [count // hosts] * hosts


def test_the_host_side_with_a_cpu_for_the_core(tiny, monkeypatch):
    """A queue stands for the infeed, and one plain call for the one replica."""
    words = ["system.max_steps=7", "train.accumulate=2", "train.ema=true", "train.mixup=1"]
    expected = trained(*words)
    with Evaluate(Config("tiny.yaml", "system.checkpoint.load=")) as session:
        scores = session.evaluate()

    def queue(dtypes, shapes):
        with tf.init_scope(), tf.device(None):
            return tf.queue.FIFOQueue(2, dtypes, shapes, shared_name="infeed")

    def enqueue(tensors, ordinal):
        return queue([x.dtype for x in tensors], [x.shape for x in tensors]).enqueue(tensors)

    monkeypatch.setattr(replicas, "enqueue", enqueue)
    monkeypatch.setattr(replicas, "dequeue", lambda *spec: queue(*spec).dequeue())
    monkeypatch.setattr(
        replicas,
        "_session",
        lambda graph, hosts, **options: v1.Session(
            "", graph, v1.ConfigProto(allow_soft_placement=True)
        ),
    )
    monkeypatch.setattr(v1.tpu, "replicate", lambda fn, inputs, **options: [fn(*inputs[0])])
    monkeypatch.setattr(v1.tpu, "cross_replica_sum", tf.identity)
    monkeypatch.setattr(v1.tpu, "core", lambda index: None)
    one = [
        *pretend(monkeypatch, "system.tpu={topology: 1x1, replicas: 1}"),
        "system.tpu.name=local",
    ]
    assert_same_arrays(trained(*words, *one), expected, 1e-6)
    with Evaluate(Config("tiny.yaml", "system.checkpoint.load=", *one)) as session:
        assert session.evaluate() == scores


@pytest.mark.grappler(False)
def test_the_relay_sends_ahead_in_small_messages(tiny, monkeypatch):
    monkeypatch.setattr(relay, "_MESSAGE_BYTES", 500)
    monkeypatch.setattr(Layout, "is_remote", True)
    engine = Engine(Experiment(Config("tiny.yaml", "system.num_gpus=2")))
    hosts = ["/device:CPU:0", "/device:CPU:1"]
    with engine.building():
        source = engine.experiment.source("train")
        feed = engine.open(source, Shuffled(40, 0), "train", division=Division(hosts * 2))
        parts = feed.parts()
    sizes, rows, run = [], threading.Semaphore(0), engine.session.run

    def watched(fetches, feeds=None):
        result = run(fetches, feeds)
        if feeds and feed.count not in feeds:
            sizes.append(sum(each.nbytes for each in feeds.values()))
            rows.release(len(next(iter(feeds.values()))))
        return result

    monkeypatch.setattr(engine.session, "run", watched)
    with closing(engine):
        feed.seek(engine.session, 0)
        first = run(parts, feed.feeds(1))
        assert [part.position for part in first] == [0, 4, 8, 12]
        # The second batch of 16 arrives before anything asks for it.
        assert all(rows.acquire(timeout=30) for _ in range(2 * 16))
        assert max(sizes) <= 500
        feed.seek(engine.session, 4)
        again = run(parts, feed.feeds(1))
        assert (again[0].fields["input"] == first[1].fields["input"]).all()
