"""A small network and random data, trained on the devices that a line asks for."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from runner.checkpoint.stored import Checkpoint
from runner.config.config import Config
from runner.config.system import System
from runner.lazy import np
from runner.sessions.train import Train
from runner.tflex.devices import Towers

STEPS = 4
"""Few, since runs that round differently drift apart with every step."""
TOWER_BATCH = 8
_EXAMPLES, _SIDE, _CLASSES = 512, 32, 10

# The activation is smooth, so that rounding cannot switch a unit's gradient on or off.
_CONVOLUTION = {"type": "convolution", "kernel_size": 3, "num_outputs": 16, "activation_fn": "tanh"}
_LAYERS = {
    "conv1": _CONVOLUTION | {"normalizer_fn": "batch_norm"},
    "pool": {"type": "average_pool", "kernel_size": 2},
    "conv2": _CONVOLUTION | {"stride": 2},
    "flatten": {"type": "flatten"},
    "logits": {"type": "fully_connected", "num_outputs": _CLASSES, "activation_fn": None},
}
_SYSTEM_KEYS = ("precision", "xla", "deterministic", "threads", "timeout")
_TPU_KEYS = ("name", "host", "cores", "cores_per_replica")
"""What the probe takes over from the line."""

Overrides = Mapping[str, Any]
"""Settings by their dotted keys."""


class Probe:
    """Trains that network on `towers`, in the manner that `system` asks. It writes in `folder`."""

    def __init__(self, system: System, towers: Towers, folder: Path) -> None:
        self.system, self.towers, self._folder = system, towers, folder
        random = np.random.default_rng(0)
        images = random.integers(0, 256, (_EXAMPLES, _SIDE, _SIDE, 3), dtype=np.uint8)
        np.savez(folder / "noise.npz", x_train=images, y_train=np.arange(_EXAMPLES) % _CLASSES)

    def config(self, overrides: Overrides) -> Config:
        """Returns the probe's configuration, which by default loads and saves nothing."""
        system, config = self.system, Config()
        graph = {"from": "input", "with": list(_LAYERS), "to": "output"}
        config["model"] = {"name": "probe", "layers": _LAYERS, "graph": graph}
        config["dataset"] = {
            "name": "noise",
            "path.train": str(self._folder / "noise.npz"),
            "task.num_classes": _CLASSES,
            "task.preprocess.shape": {"height": _SIDE, "width": _SIDE, "channels": 3},
        }
        config["train"] = {"optimizer": "momentum", "learning_rate": 0.002}
        config["system"] = {
            "device": self.towers.kind,
            "visible_gpus": list(self.towers.cores) if self.towers.kind == "GPU" else "auto",
            "tpu": {key: getattr(system.tpu, key) for key in _TPU_KEYS},
            **{key: getattr(system, key) for key in _SYSTEM_KEYS},
            "batch_size_per_gpu": TOWER_BATCH,
            "max_steps": STEPS,
            "cluster": False,
            "checkpoint": {"load": None, "save": False},
            "search_path.checkpoint": str(self._folder / "run"),
        }
        for key, value in {**on_towers(self.towers.count), **overrides}.items():
            config[key] = value
        return config

    @cached_property
    def start(self) -> Checkpoint:
        """The first weights of every run, as the CPU draws them."""
        with Train(self.config({"system.device": "cpu", "system.xla": False})) as session:
            return session.state()

    @cached_property
    def unbroken(self) -> Checkpoint:
        """The end of a run on the line's devices."""
        return self.train({}, self.start)

    def train(self, overrides: Overrides, start: Checkpoint | None) -> Checkpoint:
        """Trains from `start`, and returns the last state."""
        with Train(self.config(overrides), start) as session:
            session.train()
            return session.state()


def on_towers(count: int) -> dict[str, Any]:
    """Returns the overrides for so many towers, on any kind of device."""
    return {"system.num_gpus": count, "system.tpu.replicas": count}
