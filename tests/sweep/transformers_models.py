"""Model types of `transformers`, each with its default config made tiny."""

from __future__ import annotations

import inspect
from typing import Any

import torch
import transformers
from subjects import Input, Shape, Subject
from transformers_configs import IMAGE_TOKEN, KINDS, OWN, TINY, VOCABULARY

NAMES = [name for names in KINDS.values() for name in names.split()]
IN_TRAIN_MODE = "resnet mobilevit swiftformer levit bert llama t5 mixtral"
MOST_PARAMETERS = 30_000_000


def settings(kind: type[Any], own: dict[str, Any]) -> dict[str, Any]:
    """The keywords that make a config of that class tiny, with its inner configs."""
    defaults, chosen = kind(**{k: dict(v) for k, v in own.items() if k == "backbone_config"}), {}
    for key, value in vars(defaults).items():
        if isinstance(value, transformers.PreTrainedConfig):
            inner = settings(type(value), OWN.get(value.model_type, {}) | own.get(key, {}))
            chosen[key] = inner | {"model_type": value.model_type}
        elif key in TINY and (isinstance(value, int) or key == "vocab_size"):
            chosen[key] = TINY[key]
        elif key.endswith(("token_id", "token_index")) and value is not None:
            chosen[key] = IMAGE_TOKEN if "image" in key else 1 if "pad" in key else 2
        elif ("drop" in key or "jitter" in key) and isinstance(value, float):
            chosen[key] = 0.0
    return chosen | {k: v for k, v in own.items() if not isinstance(chosen.get(k), dict)}


def tokens(shape: Shape) -> torch.Tensor:
    return torch.randint(3, VOCABULARY - 2, shape)


def mask(shape: Shape) -> torch.Tensor:
    kept = torch.ones(shape, dtype=torch.long)
    kept[0, -2:] = 0
    return kept


def image(config: Any, *frames: int) -> Input:
    side = getattr(getattr(config, "vision_config", config), "image_size", 64)
    return Input(("b", *frames, 3, *((side, side) if isinstance(side, int) else side)))


def text_with_image(config: Any) -> dict[str, Input]:
    """Each row starts with four placeholders for its image's features."""

    def prompt(shape: Shape) -> torch.Tensor:
        return tokens(shape).index_fill(1, torch.arange(4), IMAGE_TOKEN)

    return TEXT | {"input_ids": Input(("b", "s"), prompt), "pixel_values": image(config)}


TEXT = {"input_ids": Input(("b", "s"), tokens), "attention_mask": Input(("b", "s"), mask)}
DECODER = {"decoder_input_ids": Input(("b", "t"), tokens)}
LABELS = {"labels": Input(("b", "s"), tokens)}
WAVE = {"input_values": Input(("b", "n"))}
SERIES = {"past_values": Input(("b", 32, 1))}

# By kind of model: the class that builds it, and its inputs for a config.
HEADS = {
    "encoder": ("AutoModelForMaskedLM", lambda _: TEXT),
    "classifier": ("AutoModelForSequenceClassification", lambda _: TEXT),
    "decoder": ("AutoModelForCausalLM", lambda _: TEXT),
    "decoder with loss": ("AutoModelForCausalLM", lambda _: TEXT | LABELS),
    "experts": ("AutoModelForCausalLM", lambda _: TEXT),
    "state space": ("AutoModelForCausalLM", lambda _: {"input_ids": TEXT["input_ids"]}),
    "encoder-decoder": ("AutoModelForSeq2SeqLM", lambda _: TEXT | DECODER),
    "image": ("AutoModelForImageClassification", lambda c: {"pixel_values": image(c)}),
    "image features": ("AutoModel", lambda c: {"pixel_values": image(c)}),
    "segmentation": ("AutoModelForSemanticSegmentation", lambda c: {"pixel_values": image(c)}),
    "detection": ("AutoModelForObjectDetection", lambda c: {"pixel_values": image(c)}),
    "depth": ("AutoModelForDepthEstimation", lambda c: {"pixel_values": image(c)}),
    "video": ("AutoModelForVideoClassification", lambda c: {"pixel_values": image(c, 4)}),
    "speech": ("AutoModelForCTC", lambda _: WAVE),
    "speech features": ("AutoModelForCTC", lambda _: {"input_features": Input(("b", "f", 16))}),
    "spectrogram": ("AutoModel", lambda _: {"input_values": Input(("b", 32, 16))}),
    "transcriber": ("AutoModelForSpeechSeq2Seq", lambda _: WAVE | DECODER),
    "mel transcriber": (
        "AutoModelForSpeechSeq2Seq",
        lambda _: {"input_features": Input(("b", 16, 16))} | DECODER,
    ),
    "time series": ("AutoModel", lambda _: SERIES),
    "text and image": ("AutoModel", lambda c: TEXT | {"pixel_values": image(c)}),
    "image to text": ("AutoModelForImageTextToText", text_with_image),
}


def build(name: str, train: bool) -> Subject:
    transformers.logging.set_verbosity_error()
    head, inputs = HEADS[next(kind for kind, names in KINDS.items() if name in names.split())]
    kind = transformers.CONFIG_MAPPING[name]
    config = kind(**settings(kind, OWN.get(name, {})))
    config.architectures = config.architectures or []
    with torch.device("meta"):
        count = getattr(transformers, head).from_config(config).num_parameters()
    if count > MOST_PARAMETERS:
        raise ValueError(f"the config is not tiny: it has {count:,} parameters")
    model = getattr(transformers, head).from_config(config)
    with torch.no_grad():  # Zeros and ones would hide mistakes.
        for weight in model.parameters():
            if weight.is_floating_point() and weight.numel():
                spread = 0.5 / max(weight[0].numel(), 16) ** 0.5 if weight.dim() > 1 else 0.05
                weight.add_(torch.randn_like(weight), alpha=spread)
    accepted = inspect.signature(model.forward).parameters
    return Subject(
        model,
        {key: value for key, value in inputs(config).items() if key in accepted},
        {"use_cache": False} if "use_cache" in accepted else {},
    )
