"""Exports the published DistilBERT as a classifier, and turns lines of text into its inputs."""

import argparse
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets eval.pt2, train.pt2 and data.npz")
    parser.add_argument(
        "classes", type=Path, nargs="+", help="for each class, a UTF-8 file with one text a line"
    )
    parser.add_argument(
        "--model", default="distilbert/distilbert-base-uncased", help="a hub's name, or a folder"
    )
    parser.add_argument("--length", type=int, default=32, help="longer texts are cut, in tokens")
    options = parser.parse_args()
    if len(options.classes) < 2:
        parser.error("give a file for each of at least two classes")

    texts: list[str] = []
    labels: list[int] = []
    for label, file in enumerate(options.classes):
        try:
            lines = [line for line in file.read_text("utf-8-sig").splitlines() if line.strip()]
        except (OSError, UnicodeError) as error:
            parser.error(f"cannot read {file} as UTF-8: {error}")
        if not lines:
            parser.error(f"{file} has no text")
        texts += lines
        labels += [label] * len(lines)
    tokens = AutoTokenizer.from_pretrained(options.model)(
        texts, padding=True, truncation=True, max_length=options.length, return_tensors="pt"
    )
    torch.manual_seed(0)
    order = torch.randperm(len(texts))
    data = {key: tokens[key][order] for key in ("input_ids", "attention_mask")}
    data["labels"] = torch.tensor(labels)[order]
    options.folder.mkdir(parents=True, exist_ok=True)
    np.savez(options.folder / "data.npz", **{key: rows.numpy() for key, rows in data.items()})

    model = AutoModelForSequenceClassification.from_pretrained(
        options.model, num_labels=len(options.classes)
    )
    example = {key: rows[:2].clone() for key, rows in data.items()}
    sizes = {key: [torch.export.Dim.AUTO] * rows.dim() for key, rows in example.items()}
    for mode in ("eval", "train"):
        exported = torch.export.export(
            model.train(mode == "train"), (), example, dynamic_shapes=sizes
        )
        torch.export.save(exported, options.folder / f"{mode}.pt2")


if __name__ == "__main__":
    main()
