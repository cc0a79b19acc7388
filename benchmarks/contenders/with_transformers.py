"""Writes what Hugging Face's `transformers` makes of some photographs, for `hub_models.py`.

Usage: with_transformers.py <hub name> <side> <output.npz> <photograph>...

The file has `pixels`, the first few inputs as [N, side, side, 3], and `outputs` for all: logits, or
for DINOv2 the features that its classifier reads.
"""

import sys

import numpy as np
import torch
import transformers
from PIL import Image

KEPT = 8


def main(name: str, side: int, output: str, paths: list[str]) -> None:
    is_dino, is_vit = "dinov2" in name, "vit" in name
    kind = transformers.AutoModel if is_dino else transformers.AutoModelForImageClassification
    model = kind.from_pretrained(name).eval()
    square = {"height": side, "width": side}
    sizes = {"size": square if is_vit else {"shortest_edge": side}}
    if is_dino:
        sizes = {"size": {"shortest_edge": side * 8 // 7}, "crop_size": square}
    processor = transformers.AutoImageProcessor.from_pretrained(name, **sizes)

    images = [Image.open(path).convert("RGB") for path in paths]
    pixels, outputs = processor(images, return_tensors="pt").pixel_values, []
    with torch.no_grad():
        for batch in pixels.split(KEPT):
            found = model(batch, **({"interpolate_pos_encoding": True} if is_vit else {}))
            if is_dino:
                tokens = found.last_hidden_state
                outputs.append(torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1))
            else:
                outputs.append(found.logits)
    first = pixels[:KEPT].permute(0, 2, 3, 1)
    np.savez(output, pixels=first.numpy(), outputs=torch.cat(outputs).numpy())


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3], sys.argv[4:])
