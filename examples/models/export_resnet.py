"""Exports the published ResNet-50, with a new last layer for Fashion-MNIST's ten classes."""

import argparse
from pathlib import Path

import torch
from torch import nn
from transformers import AutoModelForImageClassification


class Classifier(nn.Module):  # type: ignore[misc, unused-ignore]
    """Takes Fashion-MNIST's images as its files have them: uint8, of shape [batch, 28, 28]."""

    def __init__(self, name: str, size: int) -> None:
        super().__init__()
        self.size = size
        self.model = AutoModelForImageClassification.from_pretrained(
            name, num_labels=10, ignore_mismatched_sizes=True
        )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        gray = (images[:, None] / 255 - 0.45) / 0.225
        scaled = nn.functional.interpolate(gray, self.size, mode="bilinear")
        logits: torch.Tensor = self.model(scaled.expand(-1, 3, -1, -1)).logits
        return logits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets eval.pt2 and train.pt2")
    parser.add_argument("--model", default="microsoft/resnet-50", help="a hub's name, or a folder")
    parser.add_argument("--size", type=int, default=64, help="the images are scaled to this")
    options = parser.parse_args()

    torch.manual_seed(0)
    model = Classifier(options.model, options.size)
    example = (torch.zeros(2, 28, 28, dtype=torch.uint8),)
    options.folder.mkdir(parents=True, exist_ok=True)
    for mode in ("eval", "train"):
        model.train(mode == "train")
        exported = torch.export.export(model, example, dynamic_shapes=({0: torch.export.Dim.AUTO},))
        torch.export.save(exported, options.folder / f"{mode}.pt2")


if __name__ == "__main__":
    main()
