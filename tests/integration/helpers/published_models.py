"""Run by a Python with PyTorch: `published_models.py NAME FOLDER` exports a published model as
FOLDER/net.pt2, and saves other inputs than the export's with what PyTorch gives for them."""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers

name, folder = sys.argv[1], Path(sys.argv[2])
AUTO = torch.export.Dim.AUTO


def tokens(*shape):
    return torch.randint(1000, 20000, shape)


def text(batch, length):
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[0, -3:] = 0
    return {"input_ids": tokens(batch, length), "attention_mask": mask}


# The class, its settings, and inputs for a batch and a length.
MODELS = {
    "microsoft/resnet-50": (
        "AutoModelForImageClassification",
        {},
        lambda batch, _: {"pixel_values": torch.randn(batch, 3, 224, 224)},
    ),
    "distilbert/distilbert-base-uncased": (
        "AutoModelForMaskedLM",
        {"dropout": 0.0, "attention_dropout": 0.0},
        lambda batch, length: text(batch, length) | {"labels": tokens(batch, length)},
    ),
    "google-t5/t5-small": (
        "AutoModelForSeq2SeqLM",
        {"use_cache": False},
        lambda batch, length: (
            text(batch, length) | {"decoder_input_ids": tokens(batch, length - 2)}
        ),
    ),
    "openai/whisper-tiny": (
        "AutoModelForSpeechSeq2Seq",
        {"use_cache": False},
        lambda batch, length: {
            "input_features": torch.randn(batch, 80, 3000) / 2,
            "decoder_input_ids": tokens(batch, length),
        },
    ),
}

kind, settings, inputs_of = MODELS[name]
model = getattr(transformers, kind).from_pretrained(name, **settings).eval()

torch.manual_seed(0)
example, inputs = inputs_of(2, 7), inputs_of(3, 12)
sizes = {key: {0: AUTO, 1: AUTO} if x.dim() == 2 else {0: AUTO} for key, x in example.items()}
torch.export.save(torch.export.export(model, (), example, dynamic_shapes=sizes), folder / "net.pt2")
for key, tensor in inputs.items():
    np.save(folder / f"{key}.npy", tensor.numpy())
with torch.no_grad():
    np.savez(folder / "outputs.npz", **{key: x.numpy() for key, x in model(**inputs).items()})

if "labels" in inputs:
    optimizer, losses = torch.optim.AdamW(model.parameters(), lr=5e-5), []
    for _ in range(10):
        optimizer.zero_grad()
        losses.append(model(**inputs).loss)
        losses[-1].backward()
        optimizer.step()
    np.savetxt(folder / "losses.txt", [loss.item() for loss in losses])
