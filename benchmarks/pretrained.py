"""Converts timm's ResNets, and compares their prediction for each photograph with PyTorch's.

The exit status is 1 if a network agrees on fewer than 98% of the photographs.

Usage:
  pretrained.py <folder>

The folder holds:
  validate/<synset>/  ImageNet photographs, no two of the same name.
  synsets.txt         The 1,000 synsets, in label order.
  expected.json       For each hub name, such as timm/resnet18.a1_in1k, what PyTorch gives:
                      {"top1": share, "top5": share, "predicted": {file name: label}}.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from docopt import docopt

from runner import Config, Evaluate, Test
from runner.cli.main import main as run

MODELS = ("timm_resnet18.yaml", "timm_resnet50.yaml")
TARGET = 0.98


def configure(model: str, sample: Path, scratch: Path) -> Config:
    """Returns the experiment of `model` on the sample, which writes only into `scratch`."""
    inputs = scratch / "inputs"  # Test reads one flat folder.
    inputs.mkdir()
    for photograph in sample.glob("validate/*/*"):
        (inputs / photograph.name).symlink_to(photograph)
    config = Config(model, "imagenet.yaml")
    config["dataset.path"] = {"validate": sample / "validate", "labels": sample / "synsets.txt"}
    config["system.search_path"] = {"checkpoint": scratch, "run": {"inputs": inputs}}
    return config


def agreement(config: Config, expected: dict[str, Any], synsets: list[str]) -> float:
    """Prints how the converted network compares, and returns the share of equal predictions."""
    with Test(config) as test:
        found = {Path(path).name: synset for path, synset in test.predict().items()}
    with Evaluate(config) as evaluation:
        scores = evaluation.evaluate()
    wanted = {name: synsets[label] for name, label in expected["predicted"].items()}
    different = [name for name in wanted if found.get(name) != wanted[name]]
    share = 1 - len(different) / len(wanted)
    print(f"{config['model.name']}: agrees on {share:.1%} of {len(wanted)} photographs")
    for metric, value in scores.metrics.items():
        print(f"  {metric}: {value:.1%}, and {expected[metric]:.1%} in PyTorch")
    for name in different:
        print(f"  {name}: {found.get(name)}, and {wanted[name]} in PyTorch")
    return share


def main() -> int:
    sample = Path(docopt(__doc__)["<folder>"]).resolve()
    expected = json.loads((sample / "expected.json").read_text())
    synsets = (sample / "synsets.txt").read_text().split()
    shares = []
    for model in MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            config = configure(model, sample, Path(scratch))
            file = Path(scratch, "experiment.yaml")
            file.write_text(config.to_yaml(), encoding="utf-8")
            if status := run([str(file), "convert"]):
                return status
            name = config["convert.from"].removeprefix("hf:")
            shares.append(agreement(config, expected[name], synsets))
    return int(min(shares) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
