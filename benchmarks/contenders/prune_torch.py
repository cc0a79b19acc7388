"""Prunes runner's trained ResNet-20 with Torch-Pruning and retrains it, for `shrinking.py`.

Usage: prune_torch.py <checkpoint> <images.npz> <share> <epochs> <rate> <seed> <importance> <onnx>

The optimizer, schedule, decay, augmentation and precision are those that runner retrains with. It
writes the pruned network as ONNX, and prints the accuracy before pruning, the accuracy at the end,
and the share of the MACs that is left.
"""

import math
import sys

import h5py
import numpy as np
import torch
import torch_pruning as tp
from torch import nn

BATCH, WARM_UP, DECAY = 128, 0.05, 1e-4
MEAN, STD = (
    torch.tensor(x)[:, None, None] for x in ([0.4914, 0.4822, 0.4465], [0.247, 0.2435, 0.2616])
)
IMPORTANCES = {
    "magnitude": tp.importance.GroupMagnitudeImportance,
    "taylor": tp.importance.GroupTaylorImportance,
}


def normalised(file: h5py.Group, stride: int = 1) -> nn.Module:
    """Returns the convolution and the batch norm whose variables are in `file`."""
    filters = torch.from_numpy(file["weights"][()]).permute(3, 2, 0, 1)
    outputs, inputs, side, _ = filters.shape
    layers = (
        nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False),
        nn.BatchNorm2d(outputs),
    )
    names = {"weight": "gamma", "bias": "beta", "running_mean": "moving_mean"}
    layers[0].weight.data.copy_(filters)
    for own, stored in (names | {"running_var": "moving_variance"}).items():
        getattr(layers[1], own).data.copy_(torch.from_numpy(file[f"BatchNorm/{stored}"][()]))
    return nn.Sequential(*layers)


class Block(nn.Module):
    def __init__(self, file: h5py.Group) -> None:
        super().__init__()
        stride = 2 if "project" in file else 1
        first, second = normalised(file["conv1"], stride), normalised(file["conv2"])
        self.residual = nn.Sequential(first, nn.ReLU(), second)
        self.shortcut = normalised(file["project"], stride) if stride > 1 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.residual(x) + self.shortcut(x)).relu()


def resnet20(path: str) -> nn.Module:
    with h5py.File(path) as checkpoint:
        file = checkpoint["resnet20"]
        logits = nn.Linear(64, 10)
        logits.weight.data.copy_(torch.from_numpy(file["logits/weights"][()]).T)
        logits.bias.data.copy_(torch.from_numpy(file["logits/biases"][()]))
        blocks = [Block(file[f"b{stage}{place}"]) for stage in "123" for place in "abc"]
        stem = normalised(file["stem"])
    return nn.Sequential(stem, nn.ReLU(), *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), logits)


def prepared(images: torch.Tensor) -> torch.Tensor:
    return ((images.permute(0, 3, 1, 2) / 255) - MEAN) / STD


def augmented(images: torch.Tensor) -> torch.Tensor:
    """Crops each of [N, 32, 32, 3] from its padded self, and mirrors half of them."""
    padded, count = nn.functional.pad(images, (0, 0, 4, 4, 4, 4)), len(images)
    rows, columns = (torch.randint(9, (count, 1)) + torch.arange(32) for _ in range(2))
    columns = torch.where(torch.rand(count, 1) < 0.5, columns, columns.flip(1))
    return padded[torch.arange(count)[:, None, None], rows[:, :, None], columns[:, None]]


def loss_of(model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    with torch.autocast("cpu", torch.bfloat16):
        return nn.functional.cross_entropy(model(prepared(augmented(images))).float(), labels)


def accuracy(model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> float:
    with torch.no_grad():
        guesses = [model.eval()(prepared(each)).argmax(1) for each in images.split(BATCH)]
    return float((torch.cat(guesses) == labels).float().mean())


def macs_of(model: nn.Module) -> int:
    """Counts as runner does: convolutions and matrix products only."""
    counts = []
    note = lambda layer, x, y: counts.append(layer.weight[0].numel() * y.numel())  # noqa: E731
    layers = (each for each in model.modules() if isinstance(each, nn.Conv2d | nn.Linear))
    hooks = [each.register_forward_hook(note) for each in layers]
    model.eval()(torch.zeros(1, 3, 32, 32))
    for each in hooks:
        each.remove()
    return sum(counts)


def prune(model: nn.Module, share: float, kind: str, x: torch.Tensor, y: torch.Tensor) -> float:
    """Prunes across the network in small steps, until the budget is met. Returns the share left."""
    whole = macs_of(model)
    pruner = tp.pruner.BasePruner(
        model,
        torch.zeros(1, 3, 32, 32),
        IMPORTANCES[kind](),
        global_pruning=True,
        pruning_ratio=0.8,
        iterative_steps=80,
        ignored_layers=[model[-1]],
    )
    while macs_of(model) > share * whole:
        if kind == "taylor":
            model.zero_grad()
            at = torch.randperm(len(y))[:BATCH]
            loss_of(model, x[at], y[at]).backward()
        pruner.step()
    return macs_of(model) / whole


def retrain(model: nn.Module, epochs: int, rate: float, x: torch.Tensor, y: torch.Tensor) -> None:
    model.train().to(memory_format=torch.channels_last)
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": DECAY},
        {"params": [p for p in model.parameters() if p.ndim == 1]},
    ]
    optimizer = torch.optim.SGD(groups, rate, momentum=0.9, nesterov=True)
    batches = torch.cat([torch.randperm(len(y)) for _ in range(epochs)]).split(BATCH)
    for step, at in enumerate(batches):
        warm_up = min(1, (step + 1) / (WARM_UP * len(batches)))
        for group in optimizer.param_groups:
            group["lr"] = rate * warm_up * (1 + math.cos(math.pi * step / len(batches))) / 2
        optimizer.zero_grad()
        loss_of(model, x[at], y[at]).backward()
        optimizer.step()


def main() -> None:
    checkpoint, images, share, epochs, rate, seed, importance, onnx = sys.argv[1:]
    torch.manual_seed(int(seed))
    with np.load(images) as data:
        train, test = (
            [torch.from_numpy(data[f"{k}_{x}"]) for k in "xy"] for x in ("train", "test")
        )
    model = resnet20(checkpoint)
    before = accuracy(model, *test)
    left = prune(model, float(share), importance, *train)
    retrain(model, int(epochs), float(rate), *train)
    after = accuracy(model, *test)
    torch.onnx.export(model, (torch.zeros(1, 3, 32, 32),), onnx, dynamo=False)
    print(before, after, left)


if __name__ == "__main__":
    main()
