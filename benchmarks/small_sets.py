"""Makes two small real datasets of class folders, for the benchmarks of fine-tuning.

Each has `train`, a `held` part of the original training data to choose recipes on, and `test`.
"""

from pathlib import Path

from defusedxml import ElementTree
from PIL import Image

PER_CLASS = {"train": slice(0, 100), "held": slice(100, 200), "test": slice(0, 200)}
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def cifar_subset(cifar: Path, target: Path) -> Path:
    """Links the first images of each class of `cifar`, which has `train/` and `val/`."""
    for split, part in PER_CLASS.items():
        for folder in (cifar / ("val" if split == "test" else "train")).iterdir():
            (target / split / folder.name).mkdir(parents=True)
            for image in sorted(folder.iterdir())[part]:
                (target / split / folder.name / image.name).symlink_to(image.resolve())
    return target


def blood_cells(bccd: Path, target: Path) -> Path:
    """Cuts out every box of BCCD, which is in VOC's layout. A photograph stays in its split."""
    for split, listed in {"train": "train", "held": "val", "test": "test"}.items():
        for name in (bccd / f"ImageSets/Main/{listed}.txt").read_text().split():
            photograph = Image.open(bccd / f"JPEGImages/{name}.jpg")
            cells = ElementTree.parse(bccd / f"Annotations/{name}.xml").iter("object")
            for index, cell in enumerate(cells):
                box = [int(cell.findtext(f"bndbox/{corner}")) for corner in _CORNERS]
                if box[2] > box[0] and box[3] > box[1]:
                    folder = target / split / cell.findtext("name")
                    folder.mkdir(parents=True, exist_ok=True)
                    photograph.crop(box).save(folder / f"{name}-{index}.png")
    return target
