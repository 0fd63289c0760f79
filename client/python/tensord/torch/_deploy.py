"""From an nn.Module to its workers."""

from __future__ import annotations

import dataclasses
import os
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from .. import _models
from .._calls import Worker
from .._client import Client, default_client
from .._errors import Error, InvalidError, UnsupportedError
from ._export import HOSTING, Exporter, Mode, lowering
from ._mirror import Part
from ._model import Model
from ._module import DeployedModule
from ._signature import Inputs

# An op's parts may need lowering in turn.
_MAX_LOWERINGS = 6


def _send(
    client: Client, settings: _models.Settings, files: tuple[Path, Path], may_use_fewer: bool
) -> tuple[dict[str, Any], Error | None]:
    while True:
        try:
            return _models.deploy(client._session, *files, settings)
        except InvalidError as error:
            if not (may_use_fewer and settings.workers[1:] and "too few layers" in str(error)):
                raise
        settings = dataclasses.replace(settings, workers=settings.workers[:-1])


def _export_and_send(
    module: nn.Module,
    inputs: Inputs,
    client: Client,
    settings: _models.Settings,
    folder: Path,
    may_use_fewer: bool,
) -> tuple[dict[bool, Mode], dict[str, Any]]:
    lowerings: dict[Any, Callable[..., Any]] = {}
    as_map = bool(settings.cache) or (settings.schedule == "1f1b" and settings.micro_batches > 1)
    exporter, modes = Exporter(module, inputs, as_map, lowerings), {}
    files = (folder / "eval.pt2", folder / "train.pt2")
    failures = []
    for _ in range(_MAX_LOWERINGS):
        for training in (False, True):
            program, modes[training] = exporter.export(training)
            torch.export.save(program, files[training])
        placement, failure = _send(client, settings, files, may_use_fewer)
        if failure is None:
            return modes, placement | {"lowered": sorted(map(str, lowerings))}
        failures.append(failure)
        found = dict(filter(None, (lowering(item["op"]) for item in placement["unsupported"])))
        if found.keys() <= lowerings.keys():
            break
        lowerings |= found
    cause = str(failures[0])
    if str(failures[-1]) != cause:
        cause += f"; and with PyTorch's decompositions, {failures[-1]}"
    raise UnsupportedError(f"{cause}; {HOSTING}".replace(f"{folder}/", ""))


def _listed(value: Any) -> list[Any]:
    return [value] if isinstance(value, (str, int, os.PathLike)) else list(value)


def deploy(
    module: nn.Module,
    args: Sequence[object] = (),
    kwargs: Mapping[str, object] | None = None,
    *,
    workers: Sequence[Worker] | None = None,
    name: str | None = None,
    split_at: Sequence[str] = (),
    weights: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    device: object = None,
    dtype: object = None,
    cache: str | None = None,
    quantize: str | None = None,
    recompute: bool = False,
    micro_batches: int = 1,
    schedule: str = "gpipe",
    seed: int | None = None,
    timeout: float | None = None,
    client: Client | None = None,
) -> DeployedModule:
    """Splits a copy of the module over workers, by default all, and gives a module that calls it.

    `args` and `kwargs` are an example of its arguments. The other keywords are the options of
    `tensorctl deploy`. Without a `name`, the workers drop the model when the result is collected
    or the client closes. `seed` follows from torch.manual_seed() unless it is given.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"deploy takes an nn.Module, not {type(module).__name__}")
    if not isinstance(args, (tuple, list)):
        raise TypeError(f"args must be a tuple, as in (example,), not {type(args).__name__}")
    if any(isinstance(submodule, Part) for submodule in module.modules()):
        raise InvalidError("the module, or a part of it, is deployed already")
    if torch._C._is_any_autocast_enabled() or torch.is_inference_mode_enabled():
        raise InvalidError(
            "call deploy outside autocast and inference_mode, which change an export"
        )
    client = client or default_client()
    chosen = client.workers() if workers is None else _listed(workers)
    if not chosen:
        raise InvalidError("workers must be a list of at least one, or None for all")
    names = [client.get_worker_info(worker).name for worker in chosen]
    model = Model(client, names[0], name)
    settings = _models.Settings(
        name=model.name,
        workers=names,
        split_at=_listed(split_at),
        weights=_listed(weights),
        device=None if device is None else str(device),
        dtype=dtype,
        cache=cache,
        quantize=quantize,
        recompute=recompute,
        micro_batches=micro_batches,
        schedule=schedule,
        seed=_next_seed(client) if seed is None else seed,
        timeout=timeout,
    )
    inputs = Inputs(module, args, kwargs or {}, cache)
    with tempfile.TemporaryDirectory(prefix="tensord-") as folder:
        modes, placement = _export_and_send(
            module, inputs, client, settings, Path(folder), workers is None
        )
    try:
        deployed = DeployedModule(module, model, inputs, modes, placement, settings.device)
    except UnsupportedError as error:
        model.remove()
        raise UnsupportedError(f"{error}; {HOSTING}") from None
    for warning in placement["warnings"]:
        warnings.warn(warning, stacklevel=2)
    return deployed


def _next_seed(client: Client) -> int:
    """Gives each model its own dropout masks, and draws none of the program's numbers."""
    return hash((torch.initial_seed(), next(client._session.deployments)))
