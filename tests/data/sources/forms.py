"""The scenes as YOLO and labelme store them."""

import json
from pathlib import Path

from tests.scenes import HEIGHT, NAMES, WIDTH, scenes, write_images


def write_yolo(labels="scenes/labels", images="scenes/images", count=24):
    write_images(images, count)
    Path(labels).mkdir(parents=True, exist_ok=True)
    for index, (_, things) in enumerate(scenes(count)):
        lines = (
            f"{label} {(x + w / 2) / WIDTH} {(y + h / 2) / HEIGHT} {w / WIDTH} {h / HEIGHT}\n"
            for label, x, y, w, h in things
        )
        if things:
            Path(f"{labels}/{index:02}.txt").write_text("".join(lines))


def write_labelme(folder="scenes", count=24):
    write_images(folder, count)
    for index, (_, things) in enumerate(scenes(count)):
        shapes = [
            {"label": NAMES[label], "shape_type": "rectangle", "points": [[x + w, y], [x, y + h]]}
            for label, x, y, w, h in things
        ]
        data = {"shapes": shapes, "imageHeight": HEIGHT, "imageWidth": WIDTH}
        Path(f"{folder}/{index:02}.json").write_text(json.dumps(data))
