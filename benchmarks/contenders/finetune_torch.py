"""A plain PyTorch fine-tuning of timm's ResNet-18, for `finetuning.py`.

Usage: finetune_torch.py <train folder> <test folder> <side> <epochs> <seed> <rate>

It prints the accuracy and the balanced accuracy.
"""

import sys

import timm
import torch
from torchvision import transforms
from torchvision.datasets import ImageFolder


def main(train: str, test: str, side: int, epochs: int, seed: int, rate: float) -> None:
    torch.manual_seed(seed)
    moments = timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD
    last = [transforms.ToTensor(), transforms.Normalize(*moments)]
    augment = [transforms.RandomResizedCrop(side, (0.5, 1)), transforms.RandomHorizontalFlip()]
    bicubic = transforms.InterpolationMode.BICUBIC
    centre = [transforms.Resize(side * 100 // 95, bicubic), transforms.CenterCrop(side)]
    training = ImageFolder(train, transforms.Compose(augment + last))
    testing = ImageFolder(test, transforms.Compose(centre + last))
    batches = torch.utils.data.DataLoader(training, 32, shuffle=True, drop_last=True)

    classes = len(training.classes)
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=classes)
    model = model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * len(batches))
    for _ in range(epochs):
        for images, labels in batches:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            schedule.step()

    model.eval()
    with torch.no_grad():
        guesses = [model(x).argmax(1) for x, _ in torch.utils.data.DataLoader(testing, 32)]
    labels = torch.tensor(testing.targets)
    right = (torch.cat(guesses) == labels).float()
    print(
        float(right.mean()), sum(float(right[labels == k].mean()) for k in range(classes)) / classes
    )


if __name__ == "__main__":
    main(*sys.argv[1:3], *map(int, sys.argv[3:6]), float(sys.argv[6]))
