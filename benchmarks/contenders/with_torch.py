"""PyTorch, with channels last, a fused optimizer and the data in one tensor.

It is eager, unless a third word `compile` asks for `torch.compile`.
"""

import itertools
import sys
from collections.abc import Callable, Iterator

import numpy as np
import protocol
import torch
from torch import nn

LAYOUT = torch.channels_last


def lenet5() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 20, 5), nn.ReLU(True), nn.MaxPool2d(2)),
        *(nn.Conv2d(20, 50, 5), nn.ReLU(True), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(800, 500), nn.ReLU(True), nn.Dropout(0.25)),
        nn.Linear(500, protocol.CLASSES),
    )


def normalised(before: int, after: int, size: int, stride: int = 1, **options: int) -> nn.Module:
    options = {"padding": size // 2} | options
    convolution = nn.Conv2d(before, after, size, stride, bias=False, **options)
    return nn.Sequential(convolution, nn.BatchNorm2d(after))


def head(width: int, dropout: float = 0) -> list[nn.Module]:
    pooled = [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return [*pooled, nn.Dropout(dropout), nn.Linear(width, protocol.CLASSES)]


def cifarnet() -> nn.Module:
    layers, before = [], 3
    for index, (width, stride) in enumerate(protocol.CIFARNET):
        layers += [normalised(before, width, 3, stride, padding=int(index > 0)), nn.ReLU(True)]
        layers += [nn.Dropout(0.5)] * (index in (3, 6))
        before = width
    return nn.Sequential(*layers, *head(before))


class Block(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        first, second = normalised(before, after, 3, stride), normalised(after, after, 3)
        self.branch = nn.Sequential(first, nn.ReLU(True), second)
        self.shortcut = nn.Identity() if stride == 1 else normalised(before, after, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.branch(x).add_(self.shortcut(x)).relu_()


def resnet(stem: list[nn.Module], widths: list[int]) -> nn.Module:
    blocks = itertools.starmap(Block, itertools.pairwise([widths[0], *widths]))
    return nn.Sequential(*stem, *blocks, *head(widths[-1]))


def resnet20() -> nn.Module:
    return resnet([normalised(3, 16, 3), nn.ReLU(True)], protocol.RESNETS["resnet20"])


def resnet18() -> nn.Module:
    stem = [normalised(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)]
    return resnet(stem, protocol.RESNETS["resnet18"])


class Inverted(nn.Sequential):
    def __init__(self, before: int, after: int, stride: int, expands: bool) -> None:
        wide = 6 * before if expands else before
        expand = [normalised(before, wide, 1), nn.ReLU6(True)] if expands else []
        depthwise = normalised(wide, wide, 3, stride, groups=wide)
        super().__init__(*expand, depthwise, nn.ReLU6(True), normalised(wide, after, 1))
        self.has_shortcut = before == after and stride == 1

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = super().forward(x)
        return y.add_(x) if self.has_shortcut else y


def mobilenet_v2() -> nn.Module:
    blocks, before = [], 32
    for width, count, stride in protocol.MOBILENET:
        for index in range(count):
            blocks.append(Inverted(before, width, 1 if index else stride, expands=bool(blocks)))
            before = width
    ends = [normalised(3, 32, 3, 2), nn.ReLU6(True)], [normalised(before, 1280, 1), nn.ReLU6(True)]
    return nn.Sequential(*ends[0], *blocks, *ends[1], *head(1280, 0.2))


class Encoder(nn.Module):
    def __init__(self, width: int, keep: float) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.output, self.keep = nn.Linear(width, width), keep
        expand, reduce = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        self.mix = nn.Sequential(nn.LayerNorm(width), expand, nn.GELU(), reduce)

    def dropped(self, x: torch.Tensor) -> torch.Tensor:
        if self.keep == 1:
            return x
        return x * (x.new_empty(len(x), 1, 1).bernoulli_(self.keep) / self.keep)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        joint = self.qkv(x).unflatten(2, (3, protocol.VIT_HEADS, -1)).permute(2, 0, 3, 1, 4)
        heads = nn.functional.scaled_dot_product_attention(*joint)
        x = x + self.dropped(self.output(heads.transpose(1, 2).flatten(2)))
        return x + self.dropped(self.mix(x))


class Vit(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        width, patch = protocol.VIT_WIDTH, protocol.VIT_PATCH
        self.patches = nn.Conv2d(3, width, patch, patch)
        tokens = (protocol.WORKS["vit"].side // patch) ** 2
        self.positions = nn.Parameter(0.02 * torch.randn(tokens, width))
        encoders = [Encoder(width, keep) for keep in protocol.VIT_KEEP]
        self.body = nn.Sequential(*encoders, nn.LayerNorm(width))
        self.logits = nn.Linear(width, protocol.CLASSES)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        tokens = self.patches(x).flatten(2).transpose(1, 2)
        return self.logits(self.body(tokens + self.positions.to(tokens.dtype)).mean(1))


MODELS = {x.__name__.lower(): x for x in (lenet5, cifarnet, resnet20, resnet18, mobilenet_v2, Vit)}


def trainer(name: str, precision: str) -> Callable[[int], None]:
    model, size = MODELS[name]().to(memory_format=LAYOUT), protocol.WORKS[name].batch
    groups = [
        {"params": [p for p in model.parameters() if (p.ndim > 1) == decays], "weight_decay": decay}
        for decays, decay in ((True, protocol.WEIGHT_DECAY), (False, 0))
    ]
    optimizer = torch.optim.AdamW(groups, protocol.RATE, fused=True)
    model = torch.compile(model) if sys.argv[3:] == ["compile"] else model
    with np.load(f"{name}.npz") as data:
        x, y = torch.from_numpy(data["x_train"]), torch.from_numpy(data["y_train"])
    x = x.permute(0, 3, 1, 2) / 64 - 2

    def batches() -> Iterator[torch.Tensor]:
        while True:
            yield from torch.randperm(len(y))[: len(y) // size * size].split(size)

    order = batches()

    def train(steps: int) -> None:
        for at in itertools.islice(order, steps):
            with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"):
                logits = model(x[at].contiguous(memory_format=LAYOUT))
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits.float(), y[at]).backward()
            optimizer.step()

    return train


protocol.answer(trainer)
