"""The network and the recipe of cifar_fast.yaml in eager PyTorch, in bfloat16, for `waiting.py`.

Usage: cifar_torch.py <folder with train/ and val/> <seed>
"""

import math
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

BATCH, EPOCHS, WARM_UP, RATE, HEAD_FACTOR = 256, 7, 0.05, 0.025, 0.1
MOMENTUM, DECAY, SMOOTHING, SHIFT = 0.8, 0.1, 0.2, 2
MEAN, STD = torch.tensor([[0.4914, 0.4822, 0.4465], [0.247, 0.2435, 0.2616]])
LAYOUT = torch.channels_last


def read(folder: Path) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns normalised images as [N, 3, 32, 32], and their labels."""
    files, classes = sorted(folder.glob("*/*")), sorted(folder.iterdir())
    pixels = torch.from_numpy(np.stack([Image.open(each).convert("RGB") for each in files]))
    labels = torch.tensor([classes.index(each.parent) for each in files])
    return ((pixels / 255 - MEAN) / STD).permute(0, 3, 1, 2), labels


def augmented(images: torch.Tensor) -> torch.Tensor:
    padded, count = nn.functional.pad(images, [SHIFT] * 4, "reflect"), len(images)
    rows, columns = (torch.randint(2 * SHIFT + 1, (count, 1)) + torch.arange(32) for _ in range(2))
    columns = torch.where(torch.rand(count, 1) < 0.5, columns, columns.flip(1))
    at = torch.arange(count)[:, None, None], rows[:, :, None], columns[:, None]
    return padded.permute(0, 2, 3, 1)[at].permute(0, 3, 1, 2)


def whitening(images: torch.Tensor, outputs: int) -> nn.Module:
    layer = nn.Conv2d(3, outputs, 4, 2, 1, bias=False).requires_grad_(False)
    patches = nn.functional.unfold(images, 4).transpose(0, 1).flatten(1)
    variances, axes = torch.linalg.eigh(torch.cov(patches))
    strongest = (axes / (variances + 5e-4).sqrt()).T[-outputs // 2 :]
    layer.weight.copy_(torch.cat([strongest, -strongest]).view_as(layer.weight))
    return layer


def unit(before: int, after: int, *between: nn.Module) -> nn.Module:
    convolution = nn.Conv2d(before, after, 3, padding=1, bias=False)
    norm = nn.BatchNorm2d(after, momentum=0.2)
    nn.init.kaiming_uniform_(convolution.weight, nonlinearity="linear")
    norm.weight.requires_grad_(False)
    return nn.Sequential(convolution, *between, norm, nn.ReLU(True))


def network(sample: torch.Tensor) -> nn.Sequential:
    layers = [whitening(sample, 48), nn.ReLU(True), unit(48, 64)]
    for before, after in ((64, 128), (128, 192)):
        layers += [unit(before, after, nn.MaxPool2d(2)), unit(after, after)]
    logits = nn.Linear(192, 10)
    nn.init.normal_(logits.weight, std=0.01)
    nn.init.zeros_(logits.bias)
    return nn.Sequential(*layers, nn.MaxPool2d(4), nn.Flatten(), logits).to(memory_format=LAYOUT)


class Muon(torch.optim.Optimizer):
    """PyTorch's own takes no filters."""

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            for weights in group["params"]:
                velocity = self.state[weights].setdefault("velocity", torch.zeros_like(weights))
                velocity.mul_(MOMENTUM).add_(weights.grad)
                x = (weights.grad + MOMENTUM * velocity).flatten(1)
                x /= x.norm() + 1e-12
                for _ in range(5):
                    gram = x @ x.T
                    x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
                size = group["lr"] * 0.2 * math.sqrt(max(x.shape))
                weights.mul_(1 - group["lr"] * DECAY).sub_(x.view(weights.shape), alpha=size)


def optimizers_for(model: nn.Sequential) -> list[torch.optim.Optimizer]:
    def groups(are_matrices: bool) -> list[dict]:
        def suits(p: torch.Tensor) -> bool:
            return p.requires_grad and (p.ndim > 1) == are_matrices

        parts = (model[:-1], RATE), (model[-1], RATE * HEAD_FACTOR)
        return [{"params": list(filter(suits, k.parameters())), "lr": rate} for k, rate in parts]

    return [Muon(groups(True), {}), torch.optim.Adam(groups(False), betas=(0.9, 0.99), fused=True)]


def logits_of(model: nn.Module, images: torch.Tensor) -> torch.Tensor:
    with torch.autocast("cpu", torch.bfloat16):
        return model(images.contiguous(memory_format=LAYOUT)).float()


def main(folder: Path, seed: int) -> None:
    torch.manual_seed(seed)
    (x, y), (x_test, y_test) = read(folder / "train"), read(folder / "val")
    batches = torch.cat([torch.randperm(len(y)) for _ in range(EPOCHS)]).split(BATCH)
    model = network(x[batches[0]])
    optimizers = optimizers_for(model)

    def share(step: int) -> float:
        return min(1, (step + 1) * BATCH / len(y) / WARM_UP) * (1 - step / len(batches))

    schedules = [torch.optim.lr_scheduler.LambdaLR(each, share) for each in optimizers]
    for at in batches:
        model.zero_grad()
        logits = logits_of(model, augmented(x[at]))
        nn.functional.cross_entropy(logits, y[at], label_smoothing=SMOOTHING).backward()
        for each in (*optimizers, *schedules):
            each.step()
    with torch.no_grad():
        model.eval()
        sums = [logits_of(model, k) + logits_of(model, k.flip(3)) for k in x_test.split(BATCH)]
    print(f"top1: {(torch.cat(sums).argmax(1) == y_test).float().mean():.2%}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
