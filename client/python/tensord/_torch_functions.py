"""Which op a function of PyTorch's stands for when it is given a reference.

PyTorch is the caller here, so it has been imported.
"""

from __future__ import annotations

import inspect
import sys
from typing import Any

from . import _ops
from ._errors import NotFoundError, UnsupportedError
from ._handle import Handle
from ._methods import METHODS

# The op of the same name follows torch.nn.functional, and torch.NAME means something else.
_ONLY_FUNCTIONAL = (
    *("adaptive_max_pool1d", "batch_norm", "binary_cross_entropy_with_logits", "embedding"),
    *("embedding_bag", "instance_norm", "kl_div"),
)
_RENAMED = {"concat": "cat", "concatenate": "cat", "log_sigmoid": "logsigmoid"}
# The argument with which a norm updates its running statistics.
_UPDATES = {"batch_norm": "training", "instance_norm": "use_input_stats"}
# How PyTorch names `tensor OPERATOR rref`, where that is no method, and the reference's own form.
_REFLECTED = {
    f"__{name}__": f"__r{name}__"
    for name in ("floordiv", "matmul", "mod", "and", "or", "xor", "lshift", "rshift")
}
_REFLECTED |= {name: f"__{op}__" for op in ("eq", "ne") for name in (op, f"__{op}__")}

_known_ops: set[str] = set()


def _refusal(name: str) -> UnsupportedError:
    return UnsupportedError(
        f"PyTorch's {name} cannot take a reference, since no op of a worker means the same; "
        "compose it of other ops, or download the tensor with to_here()"
    )


def _require_op(rref: Any, op: str) -> None:
    """Asks a worker the first time, so that an unknown function fails where it is called."""
    if op not in _known_ops:
        try:
            _ops.client_of(rref).list_ops(rref.owner_name(), op)
        except NotFoundError:
            raise _refusal(op) from None
        _known_ops.add(op)


def _local_of(function: Any, name: str) -> object:
    """A variable of the call of `function` that is in progress."""
    frame = inspect.currentframe()
    while frame and frame.f_code is not function.__code__:
        frame = frame.f_back
    return frame.f_locals.get(name) if frame else None


def _functional(function: Any, op: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    """Adapts the keywords of a call of torch.nn.functional, and gives its op."""
    kwargs.pop("_stacklevel", None)
    if op == "l1_loss":  # it leaves this argument out of those that it passes on
        kwargs.setdefault("weight", _local_of(function, "weight"))
    if op in _UPDATES and kwargs.get(_UPDATES[op]):
        running = (*args[1:3], kwargs.get("running_mean"), kwargs.get("running_var"))
        if any(statistic is not None for statistic in running):
            raise UnsupportedError(
                f"{op} would update its running statistics in place, which no op does; give None "
                f"for them, and compute the new ones with the op {op}_stats"
            )
    if op.endswith("_with_indices"):
        kwargs["return_indices"] = True
    return op.removesuffix("_with_indices")


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    torch, name = sys.modules["torch"], getattr(function, "__name__", repr(function))
    if name.endswith("_") and not name.endswith("__"):
        raise UnsupportedError(_ops.immutable(name))
    plain = name.lstrip("_")
    op = _RENAMED.get(plain, plain)
    if getattr(function, "__qualname__", "").startswith(("Tensor.", "TensorBase.")):
        if name in _REFLECTED and len(args) == 2:
            return getattr(args[1], _REFLECTED[name])(args[0])
        if name not in METHODS:
            raise _refusal(f"Tensor.{name}")
        return METHODS[name](*args, **kwargs)
    if any(getattr(torch.nn.functional, each, None) is function for each in (name, op)):
        op = _functional(function, op, args, kwargs)
    elif getattr(torch, name, None) is not function or op in (*_ONLY_FUNCTIONAL, "as_strided"):
        raise _refusal(name)
    elif op in ("numel", "is_floating_point") and args:
        return getattr(args[0], op)()
    elif op in METHODS and op != "where" and args:
        return METHODS[op](*args, **kwargs)
    for value in _ops.flattened([*args, *kwargs.values()]):
        if isinstance(value, Handle):
            _require_op(value, op)
    return _ops.apply(op, *args, **kwargs)
