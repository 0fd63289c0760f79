"""Exports the models of test_pipelining.py into a folder, with PyTorch's results and gradients."""

import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

WIDTH, CLASSES = 8, 40


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, 2, batch_first=True)
        self.out = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        h = self.norm(x)
        return x + self.out(self.attention(h, h, h, need_weights=False)[0]).tanh()


class Language(nn.Module):
    """Its output layer is tied to its embedding. `end` gets the logits and the labels."""

    def __init__(self, end, layers):
        super().__init__()
        self.embed = nn.Embedding(CLASSES, WIDTH)
        self.layers = nn.ModuleList(layers)
        self.register_buffer("weights", torch.rand(CLASSES))
        self.end = end

    def forward(self, ids, labels):
        h = self.embed(ids)
        for layer in self.layers:
            h = layer(h)
        return self.end(self, F.linear(h, self.embed.weight) / 4, labels)


def entropy(_, logits, labels, **options):
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten(), **options)


def masked_mean(_, logits, labels):
    counts = labels >= 0
    return (logits.logsumexp(-1) * counts).sum() / counts.sum()


ENDS = {
    "logits": lambda _, logits, labels: logits,
    "last_tokens": lambda _, z, labels: z[torch.arange(z.shape[0]), labels.argmax(1)].t(),
    "entropy": lambda m, z, y: {"logits": z, "loss": entropy(m, z, y)},
    "weighted": lambda m, z, y: entropy(m, z, y, weight=m.weights, label_smoothing=0.1),
    "nll": lambda _, z, y: F.nll_loss(z.log_softmax(-1).transpose(1, 2), y).exp(),
    "masked_mean": masked_mean,
    "per_example": lambda _, z, y: z.square().sum() / z.shape[0],
    "folded": lambda m, z, y: F.mse_loss(z, z.sin()) + 0.3 * z.abs().mean() + m.embed.weight.sum(),
    "triplets": lambda _, z, y: F.triplet_margin_loss(z[:, 0], z[:, 1], z[:, 2]),
    "two_kinds": lambda m, z, y: entropy(m, z, y) + z.square().mean(),
    "centered": lambda _, z, y: z - z.mean(0),
    "flipped": lambda _, z, y: z.flip(0),
    "pairs": lambda _, z, y: z[:, 0] @ z[:, 1].t(),
}


class Remembering(nn.Module):
    """Each layer reads a buffer, which the last one's result then replaces."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))
        self.register_buffer("running_output", torch.rand(4))

    def forward(self, x):
        for layer in self.layers:
            x = layer(x + self.running_output)
        self.running_output.copy_(x.detach()[0])
        return x


class Prototypes(nn.Module):
    """Its batch norm sees no examples."""

    def __init__(self):
        super().__init__()
        self.table, self.norm = nn.Parameter(torch.randn(5, 4)), nn.BatchNorm1d(4)

    def forward(self, x):
        return x @ self.norm(self.table).t()


class Waves(nn.Module):
    """Saves a tensor of its input's size 16 times over."""

    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(1024))

    def forward(self, x):
        x = x * self.scale
        for _ in range(15):
            x = x.sin()
        return x


class Deep(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(*(Waves() for _ in range(8)))

    def forward(self, x):
        return self.layers(x).mean()


def tokens(rows, length):
    """Some rows have fewer labels than others, and the last has none."""
    ids, labels = torch.randint(CLASSES, (2, rows, length))
    labels[0, 1:] = labels[-1] = -100
    return ids.clone(), labels.clone()


def export(path, model, example, dynamic):
    shapes = [dict.fromkeys(range(dynamic), torch.export.Dim.DYNAMIC)] * len(example)
    torch.export.save(torch.export.export(model, example, dynamic_shapes=shapes), path)


def record(path, model, parts):
    result = torch.cat([model(*part) for part in parts]) if parts[1:] else model(*parts[0])
    result = result["loss"] if isinstance(result, dict) else result
    seed = torch.randn(result.shape)
    result.backward(seed)
    arrays = {key: parameter.grad for key, parameter in model.named_parameters()}
    arrays |= {key: buffer for key, buffer in model.named_buffers() if "running" in key}
    arrays |= {f"input{i}": torch.cat(each) for i, each in enumerate(zip(*parts, strict=True))}
    np.savez(path, result=result.detach(), seed=seed, **arrays)


def main(folder):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    models = {name: Language(end, [Block(), nn.Linear(WIDTH, WIDTH)]) for name, end in ENDS.items()}
    for name, model in (models | {"shared": Language(entropy, [Block()] * 3)}).items():
        export(folder / f"{name}.pt2", model, tokens(3, 4), 2)
        record(folder / name, model, [tokens(7, 5)])

    models["entropy"].zero_grad()
    record(folder / "unlabelled", models["entropy"], [(tokens(7, 5)[0], torch.full((7, 5), -100))])
    export(folder / "prototypes.pt2", Prototypes(), (torch.randn(3, 4),), 1)

    normed = nn.Sequential(
        nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 6), nn.BatchNorm1d(6)
    )
    export(folder / "normed_eval.pt2", normed.eval(), (torch.randn(3, 4),), 1)
    export(folder / "normed.pt2", normed.train(), (torch.randn(3, 4),), 1)
    record(folder / "normed", normed, [(torch.randn(rows, 4),) for rows in (4, 3)])
    export(folder / "static.pt2", normed.eval(), (torch.randn(3, 4),), 0)
    export(folder / "remembering.pt2", remembering := Remembering(), (torch.randn(3, 4),), 1)
    record(folder / "remembering", remembering, [(torch.randn(5, 4),)])
    export(folder / "deep.pt2", Deep(), (torch.randn(2, 1024),), 1)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
