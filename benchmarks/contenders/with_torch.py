"""Eager PyTorch, with channels last, fused optimizers, folded batch norm and data in one tensor."""

import itertools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import protocol
import torch
from PIL import Image
from torch import nn

LAYOUT = torch.channels_last


def autocast() -> torch.autocast:
    return torch.autocast("cpu", torch.bfloat16, enabled=sys.argv[2] == "bfloat16")


def lenet() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 20, 5), nn.ReLU(True), nn.MaxPool2d(2)),
        *(nn.Conv2d(20, 50, 5), nn.ReLU(True), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(800, 500), nn.ReLU(True), nn.Dropout(0.25), nn.Linear(500, 10)),
    )


def normalised(before: int, after: int, size: int, stride: int, padding: int) -> nn.Module:
    convolution = nn.Conv2d(before, after, size, stride, padding, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after))


def cifarnet() -> nn.Module:
    layers, before = [], 3
    for index, (width, stride) in enumerate(protocol.CIFARNET):
        layers += [normalised(before, width, 3, stride, int(index > 0)), nn.ReLU(True)]
        layers += [nn.Dropout(0.5)] * (index in (3, 6))
        before = width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(before, 10))


class Block(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        first, second = normalised(before, after, 3, stride, 1), normalised(after, after, 3, 1, 1)
        self.branch = nn.Sequential(first, nn.ReLU(True), second)
        self.shortcut = nn.Identity() if stride == 1 else normalised(before, after, 1, stride, 0)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.branch(x).add_(self.shortcut(x)).relu_()


def resnet18() -> nn.Module:
    widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
    return nn.Sequential(
        *(normalised(3, 64, 7, 2, 3), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)),
        *itertools.starmap(Block, itertools.pairwise(widths)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)),
    )


def load(file: str, split: str) -> tuple[torch.Tensor, torch.Tensor]:
    with np.load(file) as data:
        x, y = torch.from_numpy(data[f"x_{split}"]), torch.from_numpy(data[f"y_{split}"])
    return (x.permute(0, 3, 1, 2) / 255 - protocol.FASHION_MEAN) / protocol.FASHION_STD, y.long()


def trainer(
    model: nn.Module, optimizer: torch.optim.Optimizer, file: str, size: int
) -> Callable[[int], None]:
    x, y = load(file, "train")

    def batches() -> Iterator[torch.Tensor]:
        while True:
            yield from torch.randperm(len(y))[: len(y) // size * size].split(size)

    order = batches()

    def train(steps: int) -> None:
        for at in itertools.islice(order, steps):
            with autocast():
                logits = model(x[at].contiguous(memory_format=LAYOUT))
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits.float(), y[at]).backward()
            optimizer.step()

    return train


def adamw(model: nn.Module) -> torch.optim.Optimizer:
    groups = [
        {"params": [p for p in model.parameters() if (p.ndim > 1) == decays], "weight_decay": decay}
        for decays, decay in ((True, protocol.WEIGHT_DECAY), (False, 0))
    ]
    return torch.optim.AdamW(groups, 1e-4, fused=True)


def training(work: str, precision: str) -> float:
    model = (lenet if work == "lenet" else cifarnet)().to(memory_format=LAYOUT)
    if work == "lenet":
        optimizer, file = adamw(model), "fashion.npz"
    else:
        optimizer = torch.optim.SGD(model.parameters(), 1e-3, 0.9, weight_decay=5e-4, fused=True)
        file = "cifar.npz"
    return protocol.training_speed(work, trainer(model, optimizer, file, protocol.BATCH[work]))


def to90(work: str, precision: str) -> float:
    model, size = lenet().to(memory_format=LAYOUT), protocol.BATCH[work]
    optimizer = adamw(model)
    train = trainer(model, optimizer, "fashion.npz", size)
    for step in range(protocol.EPOCHS_TO_90 * 60_000 // size):
        for group in optimizer.param_groups:
            group["lr"] = protocol.rate_at((step + 1) * size / 60_000)
        train(1)
    x, y = load("fashion.npz", "val")
    with torch.inference_mode(), autocast():
        answers = torch.cat([model.eval()(each).argmax(1) for each in x.split(size)])
    return (answers == y).float().mean().item()


def prepare(path: Path) -> torch.Tensor:
    """Does what torchvision's Resize, CenterCrop, ToTensor and Normalize do."""
    image = Image.open(path).convert("RGB")
    width, height = (side * 235 // min(image.size) for side in image.size)
    left, top = round((width - 224) / 2), round((height - 224) / 2)
    image = image.resize((width, height), Image.BICUBIC).crop((left, top, left + 224, top + 224))
    pixels = torch.from_numpy(np.array(image)).float().div_(255)
    return pixels.sub_(torch.tensor(protocol.IMAGENET_MEAN)).div_(
        torch.tensor(protocol.IMAGENET_STD)
    )


def _is_normalised(module: nn.Module) -> bool:
    return [type(each) for each in module.children()] == [nn.Conv2d, nn.BatchNorm2d]


def resnet(work: str, precision: str) -> float:
    model, paths = resnet18().eval(), list(Path("photos").glob("*/*"))
    for pair in (each for each in list(model.modules()) if _is_normalised(each)):
        pair[0], pair[1] = nn.utils.fuse_conv_bn_eval(*pair), nn.Identity()
    model.to(memory_format=LAYOUT)
    loader = torch.utils.data.DataLoader(
        paths,
        protocol.BATCH[work],
        num_workers=1,
        persistent_workers=True,
        collate_fn=lambda some: torch.stack(list(map(prepare, some))),
    )

    def predict() -> None:
        with torch.inference_mode(), autocast():
            for images in loader:
                model(images.permute(0, 3, 1, 2))

    predict()
    return protocol.per_second(len(paths), predict)


def matmul(work: str, precision: str) -> float:
    matrix = torch.randn([protocol.MATRIX_SIDE] * 2, dtype=getattr(torch, precision))
    return protocol.matmul_speed(lambda: matrix @ matrix)


protocol.answer(
    {"lenet": training, "cifarnet": training, "to90": to90, "resnet": resnet, "matmul": matmul}
)
