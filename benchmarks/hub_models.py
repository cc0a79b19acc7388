"""Compares ViT, DINOv2 and ResNet-50 with Hugging Face's `transformers`, on real photographs.

It gives the largest difference of the outputs on the same input tensors, at two sizes. Then each
side reads the files by itself, and it compares the predictions, or DINOv2's features.

Usage:
  hub_models.py --torch=PYTHON <folder>

Options:
  --torch=PYTHON  An interpreter that has transformers and torchvision.

The folder holds ImageNet photographs, at any depth.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from docopt import docopt

from runner import Config
from runner.cli.main import main as run
from runner.experiment.experiment import Experiment
from runner.lazy import tf
from runner.net import passes
from runner.net.context import Mode
from runner.net.forward import forward

PEER = Path(__file__).resolve().parent / "contenders/with_transformers.py"
LAYERS = {"vit_base": "logits", "dinov2_small": "features", "hf_resnet50": "logits"}
SIDES = (224, 112)


def largest_difference(line: list[str], layer: str, peer: dict[str, np.ndarray]) -> float:
    """Runs the converted network up to `layer` on the peer's own input tensors."""
    side = peer["pixels"].shape[1]
    shape = f"dataset.task.preprocess.shape={{height: {side}, width: {side}}}"
    experiment = Experiment(Config(*line, shape))
    state, name = experiment.checkpoint(), f"{experiment.network.name}/{layer}"
    network = passes.for_inference(experiment.network.up_to(name))
    mode = Mode(lambda parameter: tf.constant(state.read(parameter.name)))
    found = forward(network, {"input": peer["pixels"]}, mode)[0][name].numpy()
    return float(np.abs(found - peer["outputs"][: len(found)]).max())


def compare(model: str, layer: str, folder: Path, python: str) -> None:
    line = [f"{model}.yaml", "imagenet.yaml", f"system.search_path.run.inputs={folder}"]
    if run([*line, f"embed.layer={layer}", "system.log.level=error", "convert", "embed"]):
        sys.exit(1)
    own = np.load(next(Path().rglob("embeddings.npz")))
    name, peers = Config(*line)["convert.from"].removeprefix("hf:"), {}
    for side in SIDES:
        paths = own["paths"] if side == SIDES[0] else own["paths"][:8]
        command = [python, PEER, name, str(side), "peer.npz", *paths]
        subprocess.run(command, check=True, capture_output=True)
        peers[side] = dict(np.load("peer.npz"))
        print(f"{model} at {side}: within {largest_difference(line, layer, peers[side]):.1e}")
    ours, theirs = own["features"], peers[SIDES[0]]["outputs"]
    if layer == "logits":
        print(f"  the same class for {(ours.argmax(1) == theirs.argmax(1)).sum()} of {len(ours)}")
    else:
        lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
        print(f"  the least cosine of {len(ours)}: {((ours * theirs).sum(1) / lengths).min():.5f}")


def main() -> None:
    arguments = docopt(__doc__)
    folder = Path(arguments["<folder>"]).resolve()
    for model, layer in LAYERS.items():
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            compare(model, layer, folder, arguments["--torch"])


if __name__ == "__main__":
    main()
