"""Pairs of runs that must end with the same weights, if the devices work."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from runner.checkpoint.stored import Checkpoint
from runner.errors import RunError
from runner.lazy import np
from runner.selftest.probe import STEPS, TOWER_BATCH, Probe, on_towers
from runner.sessions.train import Train


class Comparison(NamedTuple):
    """How far two runs ended apart, and how far they may: both as `difference` measures it."""

    difference: float
    allowed: float

    @property
    def passes(self) -> bool:
        """Whether they agree. NaN does not."""
        return self.difference <= self.allowed


def against_the_cpu(probe: Probe) -> Comparison:
    """Compares the line's devices with the same towers on the CPU, in float32 and without XLA."""
    plain = {"system.device": "cpu", "system.xla": False, "system.threads": 1}
    expected = probe.train(plain | {"system.precision": "float32"}, probe.start)
    return Comparison(difference(probe.unbroken, expected, probe.start), _rounding(probe))


def against_one_tower(probe: Probe) -> Comparison:
    """Compares the line's towers, or at least two, with one tower that takes their whole batch."""
    count = max(2, probe.towers.count)
    # Batch norm takes its statistics within a tower, so it would rightly differ.
    separable = {"model.layers.conv1.normalizer_fn": None}
    one = separable | on_towers(1) | {"system.batch_size_per_gpu": count * TOWER_BATCH}
    with Train(probe.config(one)) as session:
        start = session.state()
        session.train()
        expected = session.state()
    found = probe.train(separable | on_towers(count), start)
    return Comparison(difference(found, expected, start), _rounding(probe))


def against_an_unbroken_run(probe: Probe) -> Comparison:
    """Compares a run that is saved and opened again half-way with one that is not."""
    probe.train({"system.max_steps": STEPS // 2, "system.checkpoint.save": True}, probe.start)
    with Train(probe.config({"system.checkpoint.load": "latest"})) as session:
        # Starting over would give the unbroken run's weights too.
        if (step := session.state().metadata.progress.step) != STEPS // 2:
            raise RunError(f"it went on from step {step}, and was saved at {STEPS // 2}")
        session.train()
        found = session.state()
    is_exact = probe.towers.kind == "CPU" or probe.system.deterministic
    allowed = 0.0 if is_exact else _rounding(probe)
    return Comparison(difference(found, probe.unbroken, probe.start), allowed)


CHECKS: dict[str, Callable[[Probe], Comparison]] = {
    "steps agree with the CPU's": against_the_cpu,
    "several towers agree with one": against_one_tower,
    "a save resumes": against_an_unbroken_run,
}


def difference(found: Checkpoint, expected: Checkpoint, start: Checkpoint) -> float:
    """Returns the largest distance between a variable's two values, over the distance it has moved.

    A few steps change the weights little, so beside the weights themselves any error looks small.
    """
    shares = []
    for name, first in start.arrays():
        if name.startswith("probe/"):  # This leaves out the loss scale, which need not move.
            moved = np.linalg.norm(expected.read(name) - first)
            if not moved:
                raise RunError(f"training left {name} as it was")
            shares.append(np.linalg.norm(found.read(name) - expected.read(name)) / moved)
    return float(np.max(shares))


def _rounding(probe: Probe) -> float:
    """Returns the difference that rounding may explain. Wrong gradients give about 1."""
    if probe.system.precision != "float32" or probe.towers.kind == "TPU":
        return 0.15  # bfloat16 keeps 8 bits, and a TPU multiplies in it.
    return 0.03 if probe.towers.kind == "GPU" else 0.003  # TF32 keeps 11.
