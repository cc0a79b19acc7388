import json
import random
import socket

import pytest

from runner import Config, UserError
from runner.experiment.experiment import Experiment
from runner.tflex.workers import slurm
from runner.tflex.workers.cluster import Cluster

SLURM = {
    "SLURM_STEP_NODELIST": "gpu[08-09],big",
    "SLURM_STEP_TASKS_PER_NODE": "1(x2),2",
    "SLURM_STEP_NUM_TASKS": "4",
    "SLURM_PROCID": "3",
}


def find(variables, *words):
    return Cluster.find(Experiment(Config(*words)).system, variables)


def tf_config(jobs, kind="worker", index=0):
    return json.dumps({"cluster": jobs, "task": {"type": kind, "index": index}})


def test_settings_beat_tf_config_which_beats_slurm():
    both = SLURM | {"TF_CONFIG": tf_config({"worker": ["w:2"], "chief": ["[::1]:1"]})}
    assert find(SLURM) == Cluster(("gpu08:29500", "gpu09:29500", "big:29500", "big:29501"), 3)
    assert find(both) == Cluster(("[::1]:1", "w:2"), 1)
    given = find(both, "system.cluster.workers=a:1,b:1", "system.cluster.index=0")
    assert given == Cluster(("a:1", "b:1"), 0)
    assert find(both, "system.cluster=false") == find({}) == Cluster()


@pytest.mark.parametrize(
    "text", ['{"task": {"type": "chief", "index": 0}}', '{"cluster": {}}', '{"job": {}}', " {} "]
)
def test_a_tf_config_without_a_cluster_is_one_machine(text):
    assert find({"TF_CONFIG": text}) == Cluster()
    assert find(SLURM | {"TF_CONFIG": text}) == find(SLURM)


def test_tasks_that_slurm_deals_out_in_turn_listen_on_their_own_nodes():
    step = SLURM | {"SLURM_STEP_NODELIST": "a,b", "SLURM_STEP_TASKS_PER_NODE": "2(x2)"}
    own = []
    for task in range(4):
        place = {"SLURM_PROCID": task, "SLURM_NODEID": task % 2, "SLURM_LOCALID": task // 2}
        cluster = find(step | {key: str(value) for key, value in place.items()})
        own.append(cluster.addresses[cluster.index])
    assert own == ["a:29500", "b:29500", "a:29501", "b:29501"]
    with pytest.raises(UserError, match="no task 2 on node 0"):
        find(step | {"SLURM_NODEID": "0", "SLURM_LOCALID": "2"})


def test_host_lists_expand_to_what_they_were_made_of():
    dice = random.Random(0)
    for _ in range(100):
        items, hosts = [], []
        for name in dice.sample(["a", "node-", "r2n"], dice.randint(1, 3)):
            starts, width = dice.sample(range(120), 2), dice.choice([1, 3])
            spans = [range(start, start + dice.randint(1, 4)) for start in starts]
            items += [f"{name}[{','.join(f'{s[0]:0{width}}-{s[-1]}' for s in spans)}].x"]
            hosts += [f"{name}{number:0{width}}.x" for span in spans for number in span]
        assert slurm.hosts(",".join(items)) == hosts
    for text in ("a[1-", "a[x]", "a,,b", "a[1-999999999]"):
        with pytest.raises(ValueError):
            slurm.hosts(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{oops", "is malformed"),
        ("[]", "is malformed"),
        ('{"cluster": {"worker": ["127.0.0.1:1"]}}', "'task' is missing"),
        ('{"task": {"type": "worker", "index": 1}}', "'cluster' is missing"),
        (tf_config({"worker": "127.0.0.1:1"}), "must be a list"),
        (tf_config({"worker": ["127.0.0.1:1"]}, index=1), "has no worker 1"),
        (tf_config({"worker": ["127.0.0.1:1"], "ps": []}), "no job ps"),
        (tf_config({"worker": ["127.0.0.1", "127.0.0.1:1"]}), "Write host:port"),
        (tf_config({"worker": ["127.0.0.1:1", "127.0.0.1:1"]}), "listed twice"),
    ],
)
def test_a_malformed_tf_config_is_named(cli, tiny, monkeypatch, text, cause):
    monkeypatch.setenv("TF_CONFIG", text)
    error = cli("tiny.yaml train", status=2).err
    assert "TF_CONFIG" in error
    assert cause in error


def test_a_port_in_use_is_named(cli, tiny):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        workers = f"system.cluster.workers=127.0.0.1:{port},127.0.0.1:1"
        error = cli(f"tiny.yaml {workers} system.cluster.index=0 train", status=2).err
    assert f"cannot listen on port {port}" in error


def test_one_process_starts_no_server(cli, tiny, monkeypatch):
    monkeypatch.setattr("tensorflow.distribute.Server", pytest.fail)
    monkeypatch.setenv("TF_CONFIG", tf_config({"worker": ["127.0.0.1:1"]}))
    assert "top1" in cli("tiny.yaml train eval").out
