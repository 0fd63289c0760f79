"""The driver for whole models in eager PyTorch, which also exports them.

    pytorch_models.py export MODEL BATCH FOLDER
    pytorch_models.py eager MODEL BATCH THREADS
    pytorch_models.py pipeline MODEL BATCH FOLDER RANK MICRO_BATCHES

The two ranks of a pipeline meet through a file, since the usual store listens on every interface.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path

os.environ.update(GLOO_SOCKET_IFNAME="lo")

import numpy as np
import torch
import torchvision
from loop import drive, repeating
from torch.nn import functional

CLASSES, TOKENS, VOCABULARY = 1000, 128, 30522


class Bert(torch.nn.Module):  # type: ignore[misc]
    """A classifier with the sizes of BERT-Medium."""

    def __init__(self) -> None:
        import transformers

        super().__init__()
        sizes = {"hidden_size": 512, "intermediate_size": 2048, "num_attention_heads": 8}
        config = transformers.BertConfig(num_hidden_layers=8, num_labels=CLASSES, **sizes)
        self.bert = transformers.BertForSequenceClassification(config)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.bert(tokens).logits


def vit() -> torch.nn.Module:
    """ViT-S/16. Its head starts at zero, which would make every other gradient zero too."""
    model = torchvision.models.VisionTransformer(224, 16, 12, 6, 384, 1536)
    model.heads.head.reset_parameters()
    return model


MODELS = {"resnet": torchvision.models.resnet18, "vit": vit, "bert": Bert}


class VitHalf(torch.nn.Module):  # type: ignore[misc]
    """Six of a ViT's layers, with what comes before or after them."""

    def __init__(self, model: torch.nn.Module, rank: int) -> None:
        super().__init__()
        self.model, self.rank = model, rank
        model.encoder.layers = model.encoder.layers[6 * rank : 6 * rank + 6]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        model, encoder = self.model, self.model.encoder
        if self.rank == 1:
            return model.heads(encoder.ln(encoder.layers(x))[:, 0])
        x = torch.cat([model.class_token.expand(len(x), -1, -1), model._process_input(x)], 1)
        return encoder.layers(x + encoder.pos_embedding).contiguous()


def export(model: torch.nn.Module, x: torch.Tensor, labels: torch.Tensor, folder: Path) -> None:
    for mode in ("eval", "train"):
        shapes = ({0: torch.export.Dim.DYNAMIC},)
        program = torch.export.export(model.train(mode == "train"), (x,), dynamic_shapes=shapes)
        torch.export.save(program, folder / f"{mode}.pt2")
    np.save(folder / "x.npy", x.numpy())
    np.save(folder / "labels.npy", labels.numpy())


def training(model: torch.nn.Module, backward: Callable[[], object]) -> Callable[[], None]:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6, fused=True)

    def step() -> None:
        model.train()
        backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def eager(model: torch.nn.Module, x: torch.Tensor, labels: torch.Tensor) -> None:
    inference = torch.inference_mode()(lambda: model.eval()(x))
    step = training(model, lambda: functional.cross_entropy(model(x), labels).backward())
    drive({"inference": repeating(inference), "training": repeating(step)})


def pipeline(model: torch.nn.Module, x: torch.Tensor, labels: torch.Tensor) -> None:
    from torch.distributed import pipelining

    folder, rank, micro_batches = sys.argv[4], int(sys.argv[5]), int(sys.argv[6])
    # Gloo reports its connections on standard output.
    sys.stdout = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    store = f"file://{folder}/gloo"
    torch.distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
    stage = pipelining.PipelineStage(VitHalf(model, rank), rank, 2, torch.device("cpu"))
    schedule = pipelining.Schedule1F1B(stage, micro_batches, functional.cross_entropy)
    backward = (lambda: schedule.step(target=labels)) if rank else (lambda: schedule.step(x))
    drive({"training": repeating(training(model, backward))})


def main() -> None:
    role, name, batch = sys.argv[1], sys.argv[2], int(sys.argv[3])
    torch.set_num_threads(int(sys.argv[4]) if role == "eager" else 1)
    torch.manual_seed(0)
    model, labels = MODELS[name](), torch.randint(CLASSES, (batch,))
    is_text = name == "bert"
    x = torch.randint(VOCABULARY, (batch, TOKENS)) if is_text else torch.randn(batch, 3, 224, 224)
    if role == "export":
        export(model, x, labels, Path(sys.argv[4]))
    else:
        {"eager": eager, "pipeline": pipeline}[role](model, x, labels)


if __name__ == "__main__":
    main()
