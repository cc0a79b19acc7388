"""Replicas on virtual CPU devices, which run the graph that GPUs get."""

import sys
from contextlib import closing
from functools import partial
from itertools import pairwise

import pytest

from runner import Config, Evaluate, Train
from runner.experiment.experiment import Experiment
from runner.lazy import tf, v1
from runner.tflex import layout
from runner.tflex.devices import Towers, on_cpu
from runner.tflex.workers import team
from runner.training.trainer import Trainer
from tests.tools import assert_same_arrays, trained

TWO = ["tiny.yaml", "system.num_gpus=2", "system.batch_size_per_gpu=4"]
BUSY = [
    "model.layers.conv.normalizer_fn=batch_norm",
    "model.layers.drop.keep_prob=0.8",
    "compress.rules.prune.overrider.weights={type: magnitude_pruner, density: 0.5}",
    "train={optimizer: adam, ema: true, accumulate: 2, mixup: 1, learning_rate: 0.01}",
]


def assert_identical_replicas(engine):
    assert engine.mirror.copies.keys() == engine.variables.keys()
    copies = {name: copy for name, (copy,) in engine.mirror.copies.items()}
    assert {each.device for each in copies.values()} == {"/device:CPU:1"}
    assert_same_arrays(engine.session.run(copies), engine.fetch())


def largest_crossing(run):
    """Returns the most numbers in a tensor that `run` sends from one device to another."""
    metadata = v1.RunMetadata()
    options = v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE, output_partition_graphs=True)
    run(options=options, run_metadata=metadata)
    nodes = (node for graph in metadata.partition_graphs for node in graph.node)
    sent = {node.input[0].split(":")[0] for node in nodes if node.op == "_Send"}
    ops = (op for device in metadata.step_stats.dev_stats for op in device.node_stats)
    outputs = (each for op in ops if op.node_name in sent for each in op.output)
    return max(tf.TensorShape(each.tensor_description.shape).num_elements() for each in outputs)


def test_replicas_stay_identical_and_resume_exactly(tiny):
    experiment = Experiment(Config(*TWO, *BUSY, "system.precision=float16"))
    with closing(Trainer(experiment, None)) as trainer:
        assert_identical_replicas(trainer.engine)
        trainer.advance(3)
        assert_identical_replicas(trainer.engine)
        early = trainer.snapshot()
        assert early.read("tiny/conv/weights/Adam").any()
        trainer.update_overriders()
        assert_identical_replicas(trainer.engine)
        trainer.advance(2)
        assert_identical_replicas(trainer.engine)
        late = trainer.snapshot()
        trainer.load(early)
        assert_identical_replicas(trainer.engine)
        trainer.update_overriders()
        trainer.advance(2)
        assert_same_arrays(trainer.engine.fetch(), dict(late.arrays()))


def test_replicas_stay_identical_under_an_optimizer_that_draws_random_numbers(tiny, monkeypatch):
    class Noisy(v1.train.GradientDescentOptimizer):
        def apply_gradients(self, pairs):
            return super().apply_gradients([(g + tf.random.normal(g.shape), v) for g, v in pairs])

    monkeypatch.setattr(v1.train, "Noisy", Noisy, raising=False)
    monkeypatch.setitem(sys.modules, "noisy", v1.train)
    config = Config(*TWO, "train.optimizer={type: noisy.Noisy}", allow_code=True)
    with closing(Trainer(Experiment(config), None)) as trainer:
        trainer.advance(3)
        assert_identical_replicas(trainer.engine)


@pytest.mark.parametrize("words", [[], ["train.accumulate=2"]])
def test_only_scalars_cross_between_devices_in_training(tiny, words):
    with closing(Trainer(Experiment(Config(*TWO, *words, "train.ema=true")), None)) as trainer:
        assert largest_crossing(partial(trainer.advance, 2)) == 1


def test_only_results_cross_between_devices_in_evaluation(tiny):
    with Evaluate(Config(*TWO, "system.checkpoint.load=")) as session:
        predictor, runtime = session._scorer._predictor, session._engine.session
        predictor._input.seek(runtime, 0)
        assert largest_crossing(partial(runtime.run, predictor._fetches)) == 4 * 4  # The windows.


@pytest.mark.grappler(False)
def test_towers_that_share_devices_unevenly_count_alike(tiny, monkeypatch):
    words = ["system.max_steps=3", "train.optimizer=adam", "train.learning_rate=0.01"]
    one = trained(*words, "system.batch_size_per_gpu=12")
    monkeypatch.setattr(layout, "on_cpu", lambda count, threads: Towers(count, "CPU", (0, 1)))
    monkeypatch.setattr(team, "_BUCKET_NUMBERS", 40)
    three = trained(*words, "system.num_gpus=3", "system.batch_size_per_gpu=4")
    assert_same_arrays(three, one, 1e-5)


@pytest.mark.parametrize(("towers", "devices"), [(1, ["CPU:0"]), (2, ["CPU:0", "CPU:2"])])
def test_lanes_share_their_towers_replica(towers, devices):
    system = Experiment(Config(f"system.num_gpus={towers}", f"system.threads={2 * towers}")).system
    found = layout.Layout.of(system, team.Team(), is_separable=True)
    assert found.towers == on_cpu(2 * towers, 1)
    assert found.devices == [f"/device:{each}" for each in devices]


def test_gpus_get_their_own_input_and_nccl_in_one_order(tiny, monkeypatch):
    graphs = []

    def keep(own, graph, **options):
        graphs.append(graph)
        raise InterruptedError

    monkeypatch.setattr(layout, "configured", lambda *_, **__: Towers(2, "GPU", (0, 1)))
    monkeypatch.setattr(layout.Layout, "session", keep)
    monkeypatch.setattr(team, "_BUCKET_NUMBERS", 40)
    with pytest.raises(InterruptedError):
        Train(Config(*TWO))
    functions = graphs[0].as_graph_def().library.function
    (step,) = (f.node_def for f in functions if "CollectiveReduceV2" in {n.op for n in f.node_def})
    nodes, keys = {node.name: node for node in step}, []
    for device in ("/device:GPU:0", "/device:GPU:1"):
        own = [node for node in step if node.device == device]
        kinds = [node.op for node in own]
        assert (kinds.count("IteratorGetNext"), kinds.count("ResourceApplyMomentum")) == (1, 4)
        sums = [node for node in own if node.op == "CollectiveReduceV2"]
        assert {node.attr["communication_hint"].s for node in sums} == {b"nccl"}
        for first, second in pairwise(sums):
            size = nodes[second.input[1].split(":")[0]]  # The op waits through its constants.
            assert f"^{first.name}" in size.input
        constants = [[nodes[name.split(":")[0]] for name in node.input[1:4]] for node in sums]
        keys.append([[each.attr["value"].tensor.int_val[0] for each in row] for row in constants])
    sizes, groups, instances = map(set, zip(*keys[0], strict=True))
    assert keys[0] == keys[1]
    assert (sizes, len(groups), len(instances)) == ({2}, 1, 3)
    (position, _) = (
        node for node in step if node.op == "StridedSlice" and node.attr["T"].type == tf.int64
    )
    assert position.device == layout.HOST
