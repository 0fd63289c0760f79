"""torchvision's classification and segmentation models, at their full depth and width."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator
from unittest import mock

import torch
import torchvision
from subjects import Input, Subject

SEGMENTATION = torchvision.models.list_models(torchvision.models.segmentation)
NAMES = torchvision.models.list_models(torchvision.models) + SEGMENTATION
IN_TRAIN_MODE = """resnet18 resnext50_32x4d vgg11_bn mobilenet_v2 mobilenet_v3_small mnasnet0_5
    shufflenet_v2_x0_5 regnet_y_400mf efficientnet_b0 googlenet lraspp_mobilenet_v3_large"""

# By the start of a name: the side of the image, and what the constructor needs for it.
SETTINGS: dict[str, tuple[int, dict[str, object]]] = {
    "alexnet": (64, {}),
    "googlenet": (64, {"init_weights": False}),
    "inception": (75, {"init_weights": False}),
    "maxvit": (224, {}),
    "swin": (64, {}),
    "vit_h_14": (28, {"image_size": 28}),
    "vit": (64, {"image_size": 64}),
    "": (40, {}),
}


@contextlib.contextmanager
def no_initialization() -> Iterator[None]:
    """Filling a large model twice takes longer than its export."""
    with contextlib.ExitStack() as stack:
        for name in ("kaiming_uniform_", "kaiming_normal_", "trunc_normal_", "normal_", "uniform_"):
            stack.enter_context(mock.patch.object(torch.nn.init, name, lambda x, *_, **__: x))
        yield


def build(name: str, train: bool) -> Subject:
    side, settings = next(row for start, row in SETTINGS.items() if name.startswith(start))
    if name in SEGMENTATION:
        settings = {"weights_backbone": None}
    with no_initialization():
        model = torchvision.models.get_model(name, num_classes=10, **settings)
    with torch.no_grad():
        for key, weight in model.named_parameters():
            if weight.dim() > 1:  # Signals then neither vanish nor grow much from layer to layer.
                bound = (4.5 / weight[0].numel()) ** 0.5
                weight.uniform_(-bound, bound)
            else:
                weight.fill_(key.endswith("weight")).add_(torch.randn_like(weight), alpha=0.05)
    side = 96 if train else side  # The statistics of two or three values would amplify rounding.
    shape = ("b", 3, "h", "w") if name in SEGMENTATION and not train else ("b", 3, side, side)
    return Subject(model, {next(iter(inspect.signature(model.forward).parameters)): Input(shape)})
