"""Writes torchvision.npz. It needs torchvision, of which 0.29 made the file that is stored."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision import transforms
from torchvision.transforms import functional
from torchvision.transforms.autoaugment import _apply_op

torch.manual_seed(0)
pixels = np.random.default_rng(0).integers(30, 220, (17, 20, 3), np.uint8)
pixels = np.asarray(Image.fromarray(pixels).resize((31, 23), Image.Resampling.NEAREST))
image, found = Image.fromarray(pixels), {}

spaces = {
    "rand_augment": transforms.RandAugment()._augmentation_space(31, pixels.shape[:2]),
    "trivial_augment": transforms.TrivialAugmentWide()._augmentation_space(31),
}
for (name, space), mode in zip(spaces.items(), ("RGB", "L"), strict=True):
    given, results = image.convert(mode), []
    for operation, (amounts, is_signed) in space.items():
        for magnitude, sign in ((9, 1), (17, -1 if is_signed else 1)):
            amount = sign * float(amounts[magnitude]) if amounts.ndim else 0
            nearest = transforms.InterpolationMode.NEAREST
            results.append(np.atleast_3d(_apply_op(given, operation, amount, nearest, None)))
    found |= {f"{name}/input": np.atleast_3d(given), name: np.array(results)}

tensor = functional.to_tensor(image)
bilinear = transforms.InterpolationMode.BILINEAR
usual = [
    transforms.Resize(10),
    transforms.CenterCrop(8),
    transforms.ToTensor(),
    transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
]
for name, result in {
    "hue": functional.adjust_hue(tensor, -0.2),
    "rotation": functional.rotate(tensor, 25, bilinear, center=[9, 4]),
    "usual": transforms.Compose(usual)(image),
}.items():
    found[name] = result.permute(1, 2, 0).numpy().astype(np.float16)

# The mean and deviation of a window's top, left, height and width.
for height, width in (30, 40), (10, 100):
    blank = torch.zeros(1, height, width)
    crop, erasing = transforms.RandomResizedCrop(8), transforms.RandomErasing()
    tries = range(50_000)
    for name, windows in {
        "crop": [crop.get_params(blank, crop.scale, crop.ratio) for _ in tries],
        "erasing": [erasing.get_params(blank, erasing.scale, erasing.ratio)[:4] for _ in tries],
    }.items():
        found[f"{name}/{width}"] = np.array([np.mean(windows, 0), np.std(windows, 0)])

np.savez_compressed(Path(__file__).with_name("torchvision.npz"), **found)
