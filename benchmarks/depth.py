"""Measures deep networks: what recomputation saves and costs.

Usage:
  depth.py [resnet | chains]
  depth.py measure <word>...
"""

import json
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from docopt import docopt

from runner import Config, Profile

SETTINGS = ["digits.yaml", "train.optimizer=momentum", "train.learning_rate=1e-4"]


def resnet110() -> list[str]:
    """Returns words that give each stage of ResNet-20 eighteen blocks in place of three."""
    blocks = [
        (f"b{stage}{'abc'[n] if n < 3 else n}", stage, n) for stage in (1, 2, 3) for n in range(18)
    ]
    added = {name: f"$(model.layers.b{stage}b)" for name, stage, n in blocks if n >= 3}
    order = ["stem", *(name for name, *_ in blocks), "pool", "flatten", "logits"]
    model = {"layers": added, "graph": {"with": order}}
    return ["resnet20.yaml", f"model={json.dumps(model)}", "system.batch_size_per_gpu=64"]


def chain(depth: int) -> list[str]:
    """Returns words for `depth` equal layers, whose activations are 1 MB each."""
    layer = {"type": "fully_connected", "num_outputs": 16, "activation_fn": "tanh"}
    layers = {f"fc{index}": layer for index in range(depth)}
    layers["mean"] = {"type": "reduce_mean", "axis": [1, 2]}
    layers["logits"] = {"type": "fully_connected", "num_outputs": 10, "activation_fn": None}
    graph = {"from": "input", "with": list(layers), "to": "output"}
    model = {"name": "chain", "layers": layers, "graph": graph}
    return [f"model={json.dumps(model)}", "system.batch_size_per_gpu=256", "system.threads=1"]


def measure(words: list[str]) -> dict[str, float]:
    """Builds and steps one network in this process."""
    with Profile(Config(*SETTINGS, *words)) as session:
        session._time(1)
        step = statistics.median(session._time(1) for _ in range(5))
        process = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
        peak = session._trace(1).peak() / 1e6
    return {"step": step, "peak": peak, "process": process}


def apart(*words: str) -> dict[str, float]:
    """Measures in a fresh process."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, Path(__file__).absolute(), "measure", *words]
        return json.loads(subprocess.check_output(command, cwd=folder))


def main() -> None:
    arguments = docopt(__doc__)
    if arguments["measure"]:
        print(json.dumps(measure(arguments["<word>"])))
        return
    parts = ("resnet", "chains")
    chosen = [part for part in parts if arguments[part]] or parts
    if "resnet" in chosen:
        plain, lean = (apart(*resnet110(), f"train.recompute={each}") for each in ("no", "auto"))
        for key, unit in (("peak", "MB"), ("process", "MB"), ("step", "s")):
            ratio = lean[key] / plain[key]
            print(f"ResNet-110 {key}: {plain[key]:.4g} to {lean[key]:.4g} {unit} ({ratio:.2f}x)")
    if "chains" in chosen:
        for depth in (25, 100, 400):
            peak = apart(*chain(depth), "train.recompute=auto")["peak"]
            print(f"a chain of {depth}, recomputed: {peak:.1f} MB")


if __name__ == "__main__":
    main()
