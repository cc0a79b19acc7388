"""GPUs that exist in name only, in an eager context of TensorFlow's own that never runs an op."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from tensorflow.python.eager import context
from tensorflow.python.framework import config as tf_config

from runner import Config, Train, UserError, tflex
from runner.experiment import hardware
from runner.experiment.experiment import Experiment
from runner.lazy import tf, v1
from runner.tflex import choice, devices, gpus, nvidia
from runner.tflex.workers.team import Team
from tests import tools

pytestmark = pytest.mark.grappler(False)

STEP = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NODELIST": "a", "SLURM_STEP_TASKS_PER_NODE": "2"}


@pytest.fixture(autouse=True)
def _as_a_new_process(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    gpus.of_process.cache_clear()
    nvidia.report.cache_clear()
    yield
    gpus.of_process.cache_clear()
    nvidia.report.cache_clear()


@pytest.fixture
def smi(monkeypatch, tmp_path):
    """Puts a stand-in nvidia-smi on the path, which prints some lines."""

    def install(*lines, status=0):
        script = tmp_path / "nvidia-smi"
        script.write_text(
            "\n".join(["#!/bin/sh", *(f"echo '{x}'" for x in lines), f"exit {status}"])
        )
        script.chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    return install


@pytest.fixture
def machine(monkeypatch, smi):
    """`machine(9000, 0)` has a GPU for each number of MiB in use. It returns the eager context."""

    def make(*used):
        smi(*used)
        eager = context.Context()
        names = [b"/physical_device:GPU:%d" % index for index in range(len(used))]
        monkeypatch.setattr(context.pywrap_tfe, "TF_ListPhysicalDevices", lambda: names)
        monkeypatch.setattr(
            context.pywrap_tfe, "TF_GetDeviceDetails", lambda n: {"device_name": f"Model {n}"}
        )
        monkeypatch.setattr(context, "context", lambda: eager)
        return eager

    yield make
    monkeypatch.undo()


def start(eager):
    """Fixes the context's choices as starting it does, and returns its GPUs and their growth."""
    eager._context_handle = object()
    options = eager.config.gpu_options
    return options.visible_device_list, options.allow_growth


def system_of(*words):
    return Experiment(Config(*words)).system


def session_gpus(*words):
    config = devices.session_config(devices.configured(system_of(*words)))
    return config.gpu_options.visible_device_list


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("", "1"),
        ("system.num_gpus=2", "1,2"),
        ("system.num_gpus=8", "1,2,3"),
        ("system.visible_gpus=3", "3"),
        ("system.visible_gpus=2,0", "2"),
        ("system.visible_gpus=2,0 system.num_gpus=2", "0,2"),
        ("system.device=cpu", ""),
    ],
)
def test_the_context_and_the_session_open_only_the_gpus_that_towers_need(machine, words, expected):
    eager = machine(9000, 3, 500, 0)
    Experiment.of(Config(*words.split()))
    assert start(eager) == (expected, bool(expected))
    assert session_gpus(*words.split()) == expected


@pytest.mark.parametrize(
    ("word", "cause"),
    [("system.gpu_memory_bound=1", "every GPU is busy"), ("system.visible_gpus=2", "sees 2 GPUs")],
)
def test_a_choice_that_fails_opens_none_and_stops_only_what_needs_one(machine, word, cause):
    eager = machine(9000, 3)
    Experiment.of(Config(word))
    assert start(eager)[0] == ""
    with pytest.raises(UserError, match=cause):
        session_gpus(word)


def test_a_later_session_adds_gpus_and_renumbers_none(machine):
    eager = machine(0, 0, 0)
    assert session_gpus("system.visible_gpus=1") == start(eager)[0] == "1"
    assert session_gpus("system.num_gpus=2") == "1,0"
    assert session_gpus() == "1"
    with pytest.raises(UserError, match=r"has opened the GPUs \[1, 0\]"):
        session_gpus("system.visible_gpus=2")


def test_a_host_program_that_has_started_tensorflow_keeps_its_gpus(machine):
    eager = machine(0, 9000, 9000)  # That memory is the host's own.
    tf.config.set_visible_devices(tf.config.list_physical_devices("GPU")[1:], "GPU")
    before = start(eager)
    Experiment.of(Config())
    assert session_gpus() == "1"
    assert session_gpus("system.num_gpus=3") == "1,2"
    assert start(eager) == before == ("1,2", False)


def test_functions_for_a_plain_session_hide_no_gpu(machine):
    eager = machine(9000, 0)
    assert devices.resolve(None) == tflex.Towers(2, "GPU", (0, 1))
    assert start(eager)[0] == "0,1"


@pytest.mark.parametrize(
    ("seen", "towers", "expected"), [(2, 1, "1"), (4, 2, "2,3"), (1, 1, "0"), (2, 2, "0,1")]
)
def test_a_nodes_second_task_takes_the_next_gpus(machine, monkeypatch, seen, towers, expected):
    machine(9000, *[0] * (seen - 1))  # The first task has started already.
    for key, value in (STEP | {"SLURM_NODEID": "0", "SLURM_LOCALID": "1"}).items():
        monkeypatch.setenv(key, value)
    assert session_gpus(f"system.num_gpus={towers}") == expected


def test_listed_workers_of_one_host_take_different_gpus(machine):
    machine(0, 0, 0)
    assert session_gpus("system.cluster.workers=a:1,b:1,b:2", "system.cluster.index=2") == "1"


def test_a_layout_is_described_with_its_gpus(machine):
    machine(9000, 0, 0)
    layout = choice.layout_for(system_of("system.num_gpus=2"), Team(), is_separable=False)
    assert choice.describe(layout).endswith("(GPU 1: Model 1, GPU 2: Model 2)")
    *_, towers = hardware.tables(system_of("system.num_gpus=3"))
    assert [device[-5:] for _, device, _ in towers.rows] == ["GPU:1", "GPU:2", "GPU:1"]


WATCHED_COMMAND = """
import importlib, json, os, sys
from runner.cli.main import main

events, real_import = [], importlib.import_module

def watched_import(name, *more):
    is_first = name == "tensorflow" and name not in sys.modules
    if is_first:
        keys = "NEXT_PLUGGABLE_DEVICE_USE_C_API", "TF_PLUGGABLE_DEVICE_LIBRARY_PATH"
        events.append([os.environ.pop(key, None) for key in keys])
    module = real_import(name, *more)
    if is_first:
        from tensorflow.python.eager import context
        note = lambda *_: events.append(["hidden", context.context()._initialized])
        module.config.set_visible_devices = note
    return module

importlib.import_module = watched_import
print(json.dumps([main(sys.argv[1:]), *events]))
"""


def test_a_command_names_the_tpus_runtime_and_hides_gpus_before_tensorflow_starts(tiny):
    Path("libtpu.py").write_text("def get_library_path(): return 'libtpu.so'")
    command = [sys.executable, "-c", WATCHED_COMMAND, "tiny.yaml", "system.tpu.name=local", "train"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert json.loads(done.stdout) == [2, ["true", "libtpu.so"], ["hidden", False]]
    assert "ends at 2.20" in done.stderr


def test_train_names_the_obstacle_and_its_devices_first(cli, tiny, smi, monkeypatch):
    smi(0, 0)
    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: True)
    monkeypatch.setattr(nvidia, "_has_cuda_libraries", lambda: False)
    _, *lines = cli("tiny.yaml system.num_gpus=2 system.max_steps=1 train").err.splitlines()
    assert "lists 2 GPUs, but TensorFlow lacks CUDA's libraries. Run: pip install" in lines[0]
    assert any(line.startswith("Training on 2 x CPU") for line in lines[:3])
    assert "lacks CUDA's libraries" in cli("tiny.yaml system.device=gpu train", status=2).err
    assert cli("system.device=cpu devices").err == ""


@pytest.mark.parametrize(
    ("said", "status", "has_cuda", "visible", "cause"),
    [
        ("[N/A]", 0, False, "0", "built without CUDA"),
        ("0", 0, True, "1", "CUDA_VISIBLE_DEVICES is 1"),
        ("0", 0, True, "0", "cannot load CUDA's libraries"),
        ("Driver/library version mismatch", 18, True, "0", "version mismatch). Reboot"),
        ("No devices were found", 6, True, "0", None),
        ("0", 0, True, "", None),
    ],
)
def test_each_obstacle_is_told_apart(cli, smi, monkeypatch, said, status, has_cuda, visible, cause):
    smi(said, status=status)
    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: has_cuda)
    monkeypatch.setattr(nvidia, "_has_cuda_libraries", lambda: True)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    error = cli("devices").err
    assert cause in error if cause else error == ""


def test_the_deterministic_switch_reaches_tensorflow(tiny, monkeypatch):
    def refuse(*arguments, **options):
        raise tf.errors.UnimplementedError(None, None, "A deterministic GPU implementation of")

    assert not tf_config.is_op_determinism_enabled()
    words = "system.max_steps=2", "model.layers.drop.keep_prob=0.5"
    try:
        weights = tools.trained(*words, "system.deterministic=true")
        assert tf_config.is_op_determinism_enabled()
    finally:
        tf_config.disable_op_determinism()
    tools.assert_same_arrays(weights, tools.trained(*words))
    monkeypatch.setattr(v1.Session, "run", refuse)
    monkeypatch.setattr("runner.engine.engine.Engine.close", lambda engine: None)
    with pytest.raises(UserError, match=r"Set system\.deterministic=false"):
        Train(Config("tiny.yaml"))
