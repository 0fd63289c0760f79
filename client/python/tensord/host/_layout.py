"""Describes a module instance to a client that gives it a local face."""

from __future__ import annotations

from typing import Any


def layout_of(module: Any, weights: list[dict[str, Any]]) -> dict[str, Any]:
    """Each weight has its keys, its kind, and whether it is trainable."""
    keys = {key for weight in weights for key in weight["keys"]}
    modules = []
    for path, each in module.named_modules(remove_duplicate=False):
        own = (f"{path}.{key}" if path else key for key in (*each._parameters, *each._buffers))
        modules.append(
            {
                "path": path,
                "kind": type(each).__name__,
                "version": each._version,
                "attributes": list(vars(each)),
                "keys": [key for key in own if key in keys],
            }
        )
    return {
        "training": module.training,
        "modules": modules,
        "weights": weights,
        "unsaved": sorted(keys ^ module.state_dict(keep_vars=True).keys()),
    }
