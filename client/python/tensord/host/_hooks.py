"""Hooks on what several calls share.

PyTorch runs a hook once in a pass, on the whole gradient. Here each call has a backward of its own,
so a shared node gets its gradient in parts, which is right only if all that it does is linear.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import weakref
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .._errors import UnsupportedError

torch: Any = importlib.import_module("torch")  # untyped, since checking must not need it

_GUARDED, _HOOKS = "tensord.guarded", "tensord.hooks"
_MAX_VISITS = 1 << 16
_IN_PARTS = (
    "the backward of several calls reaches {}, which would get its gradient in parts; "
    "do their work in one call, or pass the tensor between them as a result and an argument"
)

_running: list[tuple[str, int]] = []  # the pass and the call whose backward is running, if any
_visits: OrderedDict[tuple[str, str], None] = OrderedDict()  # the latest, by pass and parameter
_register_hook = torch.Tensor.register_hook


@functools.wraps(_register_hook)
def _register_and_note(tensor: Any, hook: Any) -> Any:
    """PyTorch has no way to ask a node for its tensors' hooks."""
    handle = _register_hook(tensor, hook)
    if tensor.grad_fn is not None:
        tensor.grad_fn.metadata.setdefault(_HOOKS, []).append(handle.hooks_dict_ref)
    return handle


torch.Tensor.register_hook = _register_and_note


def guard(node: Any) -> None:
    """Refuses a pass in which two calls run the node, if it runs the user's code."""
    if _GUARDED in node.metadata:
        return
    node.metadata[_GUARDED] = True
    is_custom = isinstance(node, torch.autograd.function.BackwardCFunction)
    tables = node.metadata.setdefault(_HOOKS, [])
    first_calls: dict[str, int] = {}  # by pass

    def check(_gradients: object) -> None:
        if not _running or first_calls.setdefault(*_running[0]) == _running[0][1]:
            return
        if is_custom:
            raise UnsupportedError(_IN_PARTS.format("a kept tensor's torch.autograd.Function"))
        if sum(len(table() or ()) for table in tables) > 1:  # besides this one
            raise UnsupportedError(_IN_PARTS.format("a hook in a kept tensor's history"))

    # A node has one table of each kind, which only a handle reveals.
    with node.register_hook(check) as handle:
        tables += [handle.hooks_dict_ref, node.register_prehook(check).hooks_dict_ref]


@dataclass
class _Sum:
    """Gives a parameter's hooks the gradient so far, and passes on the change in their result."""

    pass_id: str
    gradient: Any = None
    result: Any = None

    def before(self, part: Any) -> Any:
        self.gradient = part.clone() if self.gradient is None else self.gradient + part
        return self.gradient.clone()

    def after(self, result: Any) -> Any:
        earlier, self.result = self.result, result.clone()
        return result if earlier is None else result - earlier


class Sums(dict[str, _Sum]):
    """A context's, by parameter. They live as long as one of its graphs does."""


_sums: weakref.WeakValueDictionary[str, Sums] = weakref.WeakValueDictionary()


def sums_of(context: str) -> Sums:
    return _sums.setdefault(context, Sums())


def _find_sum(sums: Sums, pass_id: str, name: str, parameter: Any) -> _Sum:
    if (pass_id, name) not in _visits:
        _visits[pass_id, name] = None
        if len(_visits) > _MAX_VISITS:
            _visits.popitem(last=False)
        sums[name] = _Sum(pass_id)
    elif parameter._post_accumulate_grad_hooks or name not in sums or sums[name].pass_id != pass_id:
        raise UnsupportedError(_IN_PARTS.format(f"a hook on {name}"))
    return sums[name]


@contextlib.contextmanager
def running(question: dict[str, Any], parameters: dict[str, Any]) -> Iterator[None]:
    """Surrounds one call's backward."""
    with contextlib.ExitStack() as stack:
        _running.append((question["pass"], question["record"]))
        stack.callback(_running.clear)
        for name, parameter in parameters.items():
            hooks = dict(parameter._backward_hooks or {})
            if not parameter.requires_grad or not (hooks or parameter._post_accumulate_grad_hooks):
                continue
            total = _find_sum(sums_of(question["context"]), question["pass"], name, parameter)
            for key in hooks:  # they run in the order of their insertion
                del parameter._backward_hooks[key]
            stack.enter_context(parameter.register_hook(total.before))
            parameter._backward_hooks.update(hooks)
            stack.enter_context(parameter.register_hook(total.after))
        yield
