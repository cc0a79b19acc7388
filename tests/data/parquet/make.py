"""Writes the Parquet files beside it with Hugging Face's `datasets`, which runner does not need.

HF_HUB_OFFLINE=1 HF_HUB_DISABLE_TELEMETRY=1 python tests/data/parquet/make.py
"""

import io
from pathlib import Path

from datasets import ClassLabel, Dataset, Features, Image
from PIL.Image import new

HERE = Path(__file__).parent
SYNSETS = HERE.parents[2] / "configs/datasets/imagenet_synsets.txt"


def image(level):
    file = io.BytesIO()
    new("RGB", (8, 6), (level,) * 3).save(file, "PNG")
    return {"bytes": file.getvalue(), "path": f"{level}.png"}


def write(name, levels, names, column="image", **labels):
    features = Features({column: Image(), **{key: ClassLabel(names=names) for key in labels}})
    rows = Dataset.from_dict({column: list(map(image, levels)), **labels}, features)
    (HERE / name).parent.mkdir(parents=True, exist_ok=True)
    rows.to_parquet(HERE / name, batch_size=2)


names = [line.split(maxsplit=1)[1] for line in SYNSETS.read_text().splitlines()]
names[517] = "crane2"  # ClassLabel refuses a name that comes twice.
write("imagenet/train-00000-of-00001.parquet", [10, 20, 30], names, label=[0, 517, 999])
write("imagenet/validation-00000-of-00001.parquet", [40, 50, 60], names, label=[999, 0, 134])

pets = ["dog", "cat"]
write("pets/train-00000-of-00002.parquet", [1, 2, 3], pets, "img", labels=[0, 1, -1])
write("pets/train-00001-of-00002.parquet", [4], pets, "img", labels=[1])
write("pets/test-00000-of-00001.parquet", [5], pets, "img", labels=[-1])
write("two-labels.parquet", [6], pets, coarse=[0], fine=[1])
