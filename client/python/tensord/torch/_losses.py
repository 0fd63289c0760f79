"""Finds what an export would lose without a word: backward functions, hooks and some branches."""

from __future__ import annotations

import contextlib
import functools
import random
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

import numpy as np
import torch
from torch import nn

from .._errors import UnsupportedError

# Their hooks compute weights or collect results, and their branches on a size of 1 are shortcuts.
_LIBRARIES = ("torch", "transformers")
# What patches PyTorch's classes must not overlap.
_patching = threading.RLock()


def describe(module: nn.Module, path: str) -> str:
    kind = type(module).__name__
    return f"the submodule {path} ({kind})" if path else f"the module {kind}"


def _lost(what: str) -> NoReturn:
    raise UnsupportedError(f"an export would lose {what}")


def _is_library(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] in _LIBRARIES


def find_lost(module: nn.Module) -> str | None:
    """What the module itself shows to be lost, apart from its submodules."""
    if module._backward_hooks or module._backward_pre_hooks:
        return "its backward hook"
    for key, tensor in module.named_parameters(recurse=False):
        if tensor._backward_hooks or tensor._post_accumulate_grad_hooks:
            return f"the hook on its {key}, which the deployed parameter can take instead"
    return None


def watch_hooks(module: nn.Module) -> None:
    """Replaces the module's tables of hooks. A hook that returns nothing is there to observe."""

    def watched(hook: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: object) -> Any:
            if (result := hook(*args)) is None:
                _lost("the effect of a forward hook, which the deployed module can take instead")
            return result

        return hook if _is_library(getattr(hook, "__module__", None)) else run

    for name in ("_forward_hooks", "_forward_pre_hooks"):
        hooks = vars(module)[name]
        vars(module)[name] = type(hooks)((key, watched(hook)) for key, hook in hooks.items())


@contextlib.contextmanager
def _preceded(kind: type, name: str, check: Callable[..., None]) -> Iterator[None]:
    """In this thread, a method of the class first gives its positional arguments to `check`."""
    method, is_own, thread = getattr(kind, name), name in vars(kind), threading.get_ident()

    def checked(self: object, *args: object, **kwargs: object) -> Any:
        if threading.get_ident() == thread:
            check(self, *args)
        return method(self, *args, **kwargs)

    setattr(kind, name, checked)
    try:
        yield
    finally:
        if is_own:
            setattr(kind, name, method)
        else:
            delattr(kind, name)


def _check_function(node: Any) -> None:
    function = node._forward_cls
    # These belong to an op, which stays in the graph.
    is_of_op = function.__name__.startswith("GeneratedBackwardFor_")
    is_of_op |= function.__module__.startswith("torch._higher_order_ops")
    if torch.is_grad_enabled() and not is_of_op:
        _lost(f"the backward of the autograd.Function {function.__name__}")


def _check_inference_mode(manager: Any) -> None:
    if manager.mode:
        _lost("a region of inference_mode; use torch.no_grad() there")


@contextlib.contextmanager
def _guards_of_hooks_pass() -> Iterator[None]:
    """An example requires no grad but a call's input may, so `if x.requires_grad` hides hooks."""
    plain, thread = torch._C.TensorBase.requires_grad, threading.get_ident()

    def read(tensor: torch.Tensor) -> bool:
        is_guard = (
            threading.get_ident() == thread
            and "register_hook" in sys._getframe(1).f_code.co_names
            and not isinstance(tensor, nn.Parameter)
        )
        return bool(plain.__get__(tensor) or (is_guard and torch.is_grad_enabled()))

    torch.Tensor.requires_grad = property(read, plain.__set__)
    try:
        yield
    finally:
        del torch.Tensor.requires_grad


def _note_branch(symbols: set[Any], condition: Any) -> None:
    """An export takes each dynamic size to be at least 2, and yet accepts 1."""
    if _is_library(sys._getframe(2).f_globals.get("__name__")):
        return
    expression, example = condition.node.expr, condition.node.shape_env.var_to_val
    for symbol in expression.free_symbols:
        if expression.xreplace({**example, symbol: 1}) != expression.xreplace(example):
            symbols.add(symbol)


@contextlib.contextmanager
def watch_trace() -> Iterator[set[Any]]:
    """Gives the symbols of the sizes at whose value 1 the code inside takes another branch."""
    symbols: set[Any] = set()
    with (
        _patching,
        # Every call of a Function makes its node, however the code came by `apply`.
        _preceded(torch.autograd.function.BackwardCFunction, "__init__", _check_function),
        _preceded(torch.Tensor, "register_hook", lambda *_: _lost("a hook on a tensor")),
        _guards_of_hooks_pass(),
        _preceded(torch.inference_mode, "__enter__", _check_inference_mode),
        _preceded(torch.Tensor, "retain_grad", lambda *_: _lost("a call of retain_grad()")),
        _preceded(torch.SymBool, "__bool__", functools.partial(_note_branch, symbols)),
    ):
        yield symbols


def _generators() -> tuple[Any, Any]:
    parts = np.random.get_state()
    return random.getstate(), tuple(x.tolist() if isinstance(x, np.ndarray) else x for x in parts)


@contextlib.contextmanager
def watch_state(module: nn.Module) -> Iterator[None]:
    """Refuses a call that reads and changes Python's state, or leaves history for the next."""
    generators = _generators()
    states = {
        id(vars(each)): (path, vars(each), dict(vars(each)), set[str]())
        for path, each in module.named_modules()
        if not _is_library(type(each).__module__)
    }

    def note_read(submodule: nn.Module, key: str) -> None:
        if state := states.get(id(object.__getattribute__(submodule, "__dict__"))):
            _, now, before, read = state
            if key in before and now.get(key) is before[key]:
                read.add(key)

    with _patching, _preceded(nn.Module, "__getattribute__", note_read):
        yield
    if _generators() != generators:
        random.setstate(generators[0])
        np.random.set_state(generators[1])
        _lost("the random numbers of Python or NumPy, but for the first; draw them with PyTorch")
    for path, now, before, read in states.values():
        for key in sorted(read):
            old, new = before[key], now.get(key)
            if new is not old and not (type(old) is type(new) in (int, float, str) and old == new):
                name = f"{path}.{key}".lstrip(".")
                _lost(f"what a call does to {name}; make it a buffer, or fill a cache beforehand")
    for key, buffer in module.named_buffers():
        if buffer.requires_grad:
            _lost(f"the history that a call leaves in the buffer {key}; detach() what it stores")


def check_leaves(module: nn.Module, results: Iterable[object]) -> None:
    """After a traced call. An export makes a constant of any other tensor than a parameter."""
    parameters = set(map(id, module.parameters()))
    waiting: list[Any] = [getattr(result, "grad_fn", None) for result in results]
    seen = {None}
    while waiting:
        if (node := waiting.pop()) in seen:
            continue
        seen.add(node)
        waiting += [following for following, _ in node.next_functions]
        if hasattr(node, "variable") and id(node.variable) not in parameters:
            shape = tuple(node.variable.shape)
            _lost(f"the gradient of a tensor of shape {shape}, which is none of its parameters")
