"""Compares the peak memory of one training epoch on N images and on ten times as many.

Usage:
  streaming.py [--images=N]

Options:
  --images=N  The smaller set [default: 1000].
"""

import io
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from docopt import docopt
from PIL import Image
from races import peak_megabytes

SETTINGS = [
    "lenet5.yaml",
    "folder.yaml",
    "dataset.hold_out=0",
    "dataset.task.num_classes=10",
    "system.max_epochs=1",
    "system.checkpoint.save=false",
]


def write_images(folder: Path, count: int) -> None:
    """Writes JPEG files of noise, 256 x 256 pixels and about 40 kB each."""
    noise, file = np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8), io.BytesIO()
    Image.fromarray(noise).save(file, "JPEG")
    for index in range(count):
        path = folder / str(index % 10) / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(file.getvalue())


def main() -> None:
    smaller = int(docopt(__doc__)["--images"])
    peaks: dict[str, list[float]] = {"folders": [], "records": []}
    for count in (smaller, 10 * smaller):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_images(folder / "images", count)
            peak_of = partial(peak_megabytes, folder, *SETTINGS)
            peaks["folders"].append(peak_of("dataset.path.train=images", "train"))
            peak_of("dataset.path.train=images", "records.to=shards", "records")
            peaks["records"].append(peak_of("dataset.path.train=shards/train-*", "train"))
    for kind, (small, large) in peaks.items():
        print(f"{kind}: {small:.0f} MB, then {large:.0f} MB ({large / small - 1:+.1%})")


if __name__ == "__main__":
    main()
