"""Exports a module in one mode, as dynamic as it can be, and leaves the module as it was."""

from __future__ import annotations

import contextlib
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import decompose
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils import _pytree as pytree

from .._errors import UnsupportedError
from . import _losses
from ._signature import Inputs, Results

HOSTING = "a worker can host it in Python instead (tensord.module, in python-functions.md)"

# How many leading dimensions of each input grow from 1 to 2, which an export needs of a dynamic
# one, and how many may be dynamic. None is all. The first plan that works is taken.
_PLANS = ((None, None), (1, None), (1, 1), (0, None), (0, 0))


@dataclass
class Mode:
    """What a call needs to know of one export."""

    results: Results
    training: dict[str, bool]  # by submodule
    not_one: list[tuple[int, int]]  # inputs and dimensions at whose size 1 the export is wrong
    is_random: bool = False
    has_branches: bool = False


class _Never:
    """Stands for a LayerDrop of 0, so that comparing a random number with it is no branch."""

    def __gt__(self, other: object) -> bool:
        return False

    def __bool__(self) -> bool:
        return False


def _settings_of(module: nn.Module) -> Iterator[dict[str, Any]]:
    """The attributes of each submodule, and of its Hugging Face config."""
    for submodule in module.modules():
        yield vars(submodule)
        if hasattr(config := vars(submodule).get("config"), "to_diff_dict"):
            yield vars(config)


@contextlib.contextmanager
def _prepared(module: nn.Module, training: bool) -> Iterator[None]:
    saved = [(settings, dict(settings)) for settings in _settings_of(module)]
    flags = [(parameter, parameter.requires_grad) for parameter in module.parameters()]
    try:
        module.train(training)
        if any(parameter.requires_grad != before for parameter, before in flags):
            raise UnsupportedError("its train() freezes or unfreezes parameters")
        for submodule in module.modules():
            _losses.watch_hooks(submodule)
        for settings in _settings_of(module):
            if settings.get("use_cache") is True and "_modules" not in settings:
                settings["use_cache"] = False
            for key in ("layerdrop", "layer_drop"):
                if isinstance(settings.get(key), (int, float)) and settings[key] == 0:
                    settings[key] = _Never()
        yield
    finally:
        for settings, before in saved:
            settings.clear()
            settings.update(before)
        for parameter, requires_grad in flags:
            parameter.requires_grad_(requires_grad)


@contextlib.contextmanager
def meta_as_fake(module: nn.Module) -> Iterator[FakeTensorMode]:
    """Inside, weights on the `meta` device seem to be on the CPU, still with no data. So they go
    with inputs and buffers that are there, and a constant that the module makes has its value."""
    mode, fakes = FakeTensorMode(allow_non_fake_inputs=True), {}
    tables = [table for each in module.modules() for table in (each._parameters, each._buffers)]
    places = [(t, key, x) for t in tables for key, x in t.items() if x is not None and x.is_meta]
    try:
        for table, key, tensor in places:
            if tensor not in fakes:
                with mode:
                    fake = torch.empty_like(tensor, device="cpu")
                is_parameter = isinstance(tensor, nn.Parameter)
                fakes[tensor] = nn.Parameter(fake, tensor.requires_grad) if is_parameter else fake
            table[key] = fakes[tensor]
        yield mode
    finally:
        for table, key, tensor in places:
            table[key] = tensor


def _grown(tensor: torch.Tensor, count: int | None) -> torch.Tensor:
    sizes = list(tensor.shape)
    sizes[:count] = [2 if size == 1 else size for size in sizes[:count]]
    return tensor.expand(sizes).clone(memory_format=torch.contiguous_format)


def _symbols_of(tensors: list[torch.Tensor]) -> set[Any]:
    return {size.node.expr for x in tensors for size in x.shape if isinstance(size, torch.SymInt)}


def _draws(node: torch.fx.Node) -> bool:
    """Whether it takes random numbers."""
    op = node.target
    if not isinstance(op, torch._ops.OpOverload):
        return False
    given = {
        each.name: node.args[i] if i < len(node.args) else each.default_value
        for i, each in enumerate(op._schema.arguments)
    } | dict(node.kwargs)
    is_off = any(given.get(key) == 0 for key in ("train", "training", "dropout", "dropout_p"))
    is_off |= "dropout" in op.name() and given.get("p") == 0
    return torch.Tag.nondeterministic_seeded in op.tags and not is_off


@dataclass
class Exporter:
    module: nn.Module
    inputs: Inputs
    as_map: bool  # the results keep the key of a loss, which 1F1B looks for
    lowerings: Mapping[Any, Callable[..., Any]]
    has_backward: bool = True  # if no call is differentiated, a custom backward is no loss

    def _trace(self, example: list[torch.Tensor], dynamic: int | None) -> tuple[Any, Mode]:
        """The export calls the module itself, so its keys and submodules keep their names."""
        module, attributes = self.module, vars(self.module)
        modes: list[Mode] = []
        own = {key: attributes[key] for key in ("_forward_hooks", "_forward_pre_hooks")}
        own["forward"] = module.forward

        def forward(*given: object) -> object:
            tensors = pytree.tree_leaves(given)
            args, kwargs = self.inputs.unflatten(tensors)
            versions = [tensor._version for tensor in tensors]
            attributes.update(own)
            try:
                with (
                    decompose(self.lowerings),
                    _losses.watch_state(module),
                    _losses.watch_trace() as symbols,
                ):
                    returned = module._call_impl(*args, **kwargs)
            finally:
                attributes.update(flat)
            returned, cache = self.inputs.split_cache(returned)
            tensors, cached = tensors[: len(self.inputs.paths)], tensors[len(self.inputs.paths) :]
            if _symbols_of(cached) & symbols - _symbols_of(tensors):
                raise UnsupportedError("its code takes another branch when the cache has one row")
            written = {i: x for i, x in enumerate(tensors) if x._version != versions[i]}
            results = Results(returned, written)
            not_one = [
                (index, dimension)
                for index, tensor in enumerate(tensors)
                for dimension, size in enumerate(tensor.shape)
                if isinstance(size, torch.SymInt) and size.node.expr in symbols
            ]
            paths = module.named_modules(remove_duplicate=False)
            modes.append(Mode(results, {path: each.training for path, each in paths}, not_one))
            values = results.flatten(returned, written)
            _losses.check_leaves(module, values)
            by_key = dict(zip(results.keys, values, strict=True))
            return by_key | cache if self.as_map else tuple(values)

        vars(forward)["__signature__"] = self.inputs.flat_signature()
        flat = {"forward": forward, "_forward_hooks": {}, "_forward_pre_hooks": {}}
        attributes.update(flat)
        auto = torch.export.Dim.AUTO
        shapes = [
            {dimension: auto for dimension, size in enumerate(x.shape[:dynamic]) if size > 1}
            for x in example
        ]
        if self.inputs.dynamic is not None:
            shapes = [dict.fromkeys(each, torch.export.Dim.DYNAMIC) for each in self.inputs.dynamic]
        grouped = self.inputs.grouped
        is_on_meta = any(tensor.is_meta for tensor in example)
        with (
            warnings.catch_warnings(),
            contextlib.nullcontext() if is_on_meta else meta_as_fake(module),
        ):
            # watch_state() has refused those that matter.
            warnings.filterwarnings("ignore", "The tensor attribute.* assigned during export")
            program = torch.export.export(module, grouped(example), dynamic_shapes=grouped(shapes))
        program.example_inputs = None
        weights = (module.named_parameters, module.named_buffers)
        for key, tensor in (item for named in weights for item in named(remove_duplicate=False)):
            for table in (program.state_dict, program.constants):
                if tensor.is_meta and key in table:
                    table[key] = tensor
        graphs = [each.graph for each in program.graph_module.modules() if hasattr(each, "graph")]
        modes[-1].is_random = any(_draws(node) for graph in graphs for node in graph.nodes)
        targets = [node.target for graph in graphs for node in graph.nodes]
        modes[-1].has_branches = torch.ops.higher_order.cond in targets
        return program, modes[-1]

    def _takes_example(self, program: Any, mode: Mode) -> bool:
        """Whether an export of a grown example allows the sizes of the true one."""
        names, values = program.graph_signature.user_inputs, dict[Any, int]()
        nodes = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
        for index, (name, tensor) in enumerate(zip(names, self.inputs.tensors, strict=True)):
            for dimension, size in enumerate(nodes[name].meta["val"].shape):
                true, symbol = tensor.shape[dimension], getattr(size, "node", None)
                if symbol is None or symbol.expr.is_number:
                    fits = int(size) == true
                else:
                    bounds = program.range_constraints.get(symbol.expr)
                    fits = values.setdefault(symbol.expr, true) == true
                    fits &= true != 1 or (index, dimension) not in mode.not_one
                    fits &= bounds is None or bool(bounds.lower <= max(true, 2))
                if not fits:
                    return False
        return True

    def export(self, training: bool) -> tuple[Any, Mode]:
        for path, submodule in self.module.named_modules():
            if lost := _losses.find_lost(submodule):
                where = _losses.describe(submodule, path)
                raise UnsupportedError(f"{where}: an export would lose {lost}; {HOSTING}")
        tried: list[object] = []
        failure: Exception = UnsupportedError("no export takes the example's sizes")
        for grown, dynamic in _PLANS if self.inputs.dynamic is None else ((0, 0),):
            example = [_grown(tensor, grown) for tensor in self.inputs.tensors]
            shapes = [tensor.shape for tensor in example]
            if (shapes, dynamic) in tried:
                continue
            tried.append((shapes, dynamic))
            try:
                with _prepared(self.module, training), torch.set_grad_enabled(self.has_backward):
                    program, mode = self._trace(example, dynamic)
            except (UnsupportedError, GuardOnDataDependentSymNode) as error:
                raise self._explained(error, training) from error
            except Exception as error:  # noqa: BLE001
                failure = error
            else:
                if self._takes_example(program, mode):
                    return program, mode
        raise self._explained(failure, training) from failure

    def _explained(self, error: Exception, training: bool) -> UnsupportedError:
        """Names the innermost submodule that was running."""
        known = {id(each): (each, path) for path, each in self.module.named_modules()}
        culprit = (self.module, "")
        for frame, _ in traceback.walk_tb(error.__traceback__):
            culprit = known.get(id(frame.f_locals.get("self")), culprit)
        cause = str(error).strip().partition("\n")[0][:400].rstrip(".")
        if isinstance(error, GuardOnDataDependentSymNode):
            cause = "its code depends on the values in a tensor"
        elif not isinstance(error, UnsupportedError):
            cause = f"{type(error).__name__}: {cause}"
        mode = "train" if training else "eval"
        return UnsupportedError(
            f"cannot export {_losses.describe(*culprit)} in {mode} mode: {cause}; {HOSTING}"
        )


def lowering(name: str) -> tuple[Any, Callable[..., Any]] | None:
    """An op such as aten.mish.default, and PyTorch's own way to compose it of others."""
    op: Any = torch.ops
    for word in name.split("."):
        op = getattr(op, word, None)
    if not isinstance(op, torch._ops.OpOverload) or op.namespace not in ("aten", "prims"):
        return None
    composed = op.decompose if op._can_decompose() else None
    composed = composed or torch._decomp.decomposition_table.get(op)
    composed = getattr(op, "impl_aten", composed)
    if composed is None:
        return None
    running: list[None] = []

    def lower(*args: object, **kwargs: object) -> object:
        if running:  # its parts lead back to it
            return NotImplemented
        running.append(None)
        try:
            return composed(*args, **kwargs)
        finally:
            running.clear()

    return op, lower
