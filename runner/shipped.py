"""Finds the models, configurations and version file that come with runner.

They lie inside the package once it is installed, and beside it in a checkout.
"""

from __future__ import annotations

from pathlib import Path

import yaml

_PACKAGE = Path(__file__).parent
ROOT = _PACKAGE / "_shipped" if (_PACKAGE / "_shipped").is_dir() else _PACKAGE.parent
DATASETS = ROOT / "configs" / "datasets"
MODELS = ROOT / "models"
TRAINERS = ROOT / "configs" / "trainers"


def version() -> str:
    """Returns runner's version, as meta.yaml gives it."""
    return str(yaml.safe_load((ROOT / "meta.yaml").read_text(encoding="utf-8"))["version"])


def files() -> list[Path]:
    """Returns every shipped YAML file."""
    return [path for top in ("models", "configs") for path in sorted((ROOT / top).rglob("*.yaml"))]


def find(name: str) -> Path | None:
    """Returns the shipped file whose path ends in `name`: `datasets/mnist.yaml`, `mnist.yaml`."""
    wanted = Path(name.lower()).parts
    matches = (path for path in files() if path.relative_to(ROOT).parts[-len(wanted) :] == wanted)
    return next(matches, None)
