"""The nn.Module that stands for a deployed one."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import torch
from torch import nn

from .._client import Client
from .._errors import Error, InvalidError, UnsupportedError
from .._models import Settings
from .._rref import RRef
from . import _autograd, _originals
from ._export import Mode
from ._signature import Inputs
from ._stored import Weight, in_context
from ._tensor import RemoteTensor

_OWN_ATTRIBUTES = frozenset(vars(nn.Module()))
_REMOVAL_WAIT = 2.0


def _remove(client: Client, worker: str, name: str, timeout: float | None) -> None:
    client._session.cleanups.pop(name, None)
    with in_context(client, None):
        client.rpc_sync(worker, f"{name}.remove", timeout=timeout)


def _remove_quietly(client: Client, worker: str, name: str) -> None:
    if name in client._session.cleanups:
        with contextlib.suppress(Error):
            _remove(client, worker, name, _REMOVAL_WAIT)


class Model:
    """A model's function on its first worker. A temporary one goes with this or the client."""

    def __init__(self, client: Client, settings: Settings, temporary: bool) -> None:
        self.client, self.settings = client, settings
        self.name, self.worker = settings.name, settings.workers[0]
        self.as_map = settings.schedule == "1f1b" and settings.micro_batches > 1
        self._training: bool | None = None  # on the worker
        if temporary:
            remove = functools.partial(_remove_quietly, client, self.worker, self.name)
            client._session.cleanups[self.name] = remove
            self._finalizer = _autograd.when_collected(remove)

    def remove(self) -> None:
        _remove(self.client, self.worker, self.name, None)

    def callee(self, training: bool, mode: Mode) -> _autograd.Callee:
        if self._training != training:
            self._training = None
            with in_context(self.client, None):
                self.client.rpc_sync(self.worker, f"{self.name}.{'train' if training else 'eval'}")
            self._training = training
        start = functools.partial(self._start, mode.results.keys)
        return _autograd.Callee(
            self.client, self.worker, self.settings.device, start, mode.results.dtypes
        )

    def _start(self, keys: Sequence[str], arguments: Sequence[object]) -> Sequence[RRef]:
        remote = functools.partial(self.client.remote, self.worker)
        if self.as_map:
            whole = remote(self.name, arguments)
            return [remote("op.getitem", (whole, key)) for key in keys]
        results: Sequence[RRef] = remote(self.name, arguments, results=len(keys))
        return results


class Part(nn.Module):  # type: ignore[misc]
    """Has the place and the keys of a submodule, whose code runs on the workers."""

    def __init__(self, original: nn.Module) -> None:
        super().__init__()
        self.training = original.training
        self._version = original._version
        self._kind = type(original).__name__
        self._non_persistent_buffers_set = set(original._non_persistent_buffers_set)
        self._fixed: frozenset[str] = frozenset()

    def _fix_attributes(self, original: nn.Module) -> None:
        self._fixed = frozenset(vars(original).keys() - _OWN_ATTRIBUTES)

    def _get_name(self) -> str:
        return f"Deployed{self._kind}"

    def _refuse(self, what: str) -> NoReturn:
        raise UnsupportedError(f"this {self._kind} is deployed, so {what}")

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        self._refuse("only the whole module can be called; deploy this part on its own")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("_fixed", ()):
            self._refuse(f"its {name} is fixed; set it before deploy()")
        super().__setattr__(name, value)

    def __getitem__(self, key: int | str) -> Any:
        """For what was a Sequential, a ModuleList or a ModuleDict."""
        return self._modules[key] if isinstance(key, str) else list(self._modules.values())[key]

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        self._refuse("it cannot be copied or pickled; use its state_dict()")

    def apply(self, fn: Callable[[nn.Module], None]) -> NoReturn:
        self._refuse("apply() would not see its layers; call that before deploy()")

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        """This is behind to(), half(), cuda() and the like."""
        for dtype in {tensor.dtype for tensor in (*self.parameters(), *self.buffers())} or {None}:
            before = torch.empty(0, dtype=dtype, device="cpu")
            after = fn(before)
            if (after.dtype, after.device) != (before.dtype, before.device):
                self._refuse("it cannot move; convert it first, or give deploy() device= or dtype=")
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        """Gives local copies, which outlive the workers."""
        for key, tensor in (self._parameters | self._buffers).items():
            if tensor is not None and key not in self._non_persistent_buffers_set:
                is_copied = isinstance(tensor, RemoteTensor) and not keep_vars
                destination[prefix + key] = tensor.to_here() if is_copied else tensor

    def _members(self) -> list[object]:
        return [*self._parameters.values(), *self._buffers.values(), *self._modules.values()]


def _weights(model: Model, module: nn.Module, listed: Iterable[Any]) -> dict[str, RemoteTensor]:
    """By key. Tied keys share a tensor."""
    parameters = dict(module.named_parameters(remove_duplicate=False))
    tensors: dict[str, RemoteTensor] = {}
    for item in listed:
        worker, keys = item["worker"], item["keys"]
        weight = Weight(
            *(model.client, model.client.get_rref(f"{worker}:{model.name}.{keys[0]}"), worker),
            *(model.settings.device, getattr(torch, item["dtype"]), tuple(item["shape"])),
            *(item["trainable"], model),
        )
        tensor = RemoteTensor(weight)
        if item["kind"] == "parameter":
            tensor = nn.Parameter(tensor, weight.trainable)
            weight.origin = weakref.ref(parameters[keys[0]])
            _originals.deployed[id(tensor)] = tensor
        weight.owner = id(tensor)
        tensors |= dict.fromkeys(keys, tensor)
    return tensors


class DeployedModule(Part):
    """What deploy() gives. `placement` is the result of tensord_deploy()."""

    def __init__(
        self,
        original: nn.Module,
        model: Model,
        inputs: Inputs,
        modes: dict[bool, Mode],
        placement: dict[str, Any],
    ) -> None:
        super().__init__(original)
        self._model, self._inputs, self._modes, self.placement = model, inputs, modes, placement
        if hasattr(vars(original).get("config"), "to_diff_dict"):
            self.config = original.config
        self._mirror(self, original, "", _weights(model, original, placement["weights"]), {})
        # None stands for this module, so that it needs no collector to be freed.
        parts = [(path, part if path else None) for path, part in self.named_modules()]
        self._parts = [(path, part, (part or self)._members()) for path, part in parts]
        self._remote_parameters = dict(self.named_parameters())
        self._fix_attributes(original)
        keys = self.state_dict(keep_vars=True).keys() ^ original.state_dict(keep_vars=True).keys()
        if keys:
            raise UnsupportedError(f"an export would lose the state_dict()'s key {min(keys)}")

    def _mirror(
        self,
        part: Part,
        original: nn.Module,
        prefix: str,
        tensors: dict[str, RemoteTensor],
        made: dict[nn.Module, Part],
    ) -> None:
        for table in ("_parameters", "_buffers"):
            for key, tensor in getattr(original, table).items():
                found = tensors.get(prefix + key)
                if tensor is not None and (found is None or found.shape != tensor.shape):
                    if key in original._non_persistent_buffers_set:
                        continue
                    raise UnsupportedError(f"workers cannot keep {prefix}{key} as it is")
                getattr(part, table)[key] = found
        for key, child in original._modules.items():
            if child is not None and child not in made:
                made[child] = Part(child)
                made[child]._fix_attributes(child)
                self._mirror(made[child], child, f"{prefix}{key}.", tensors, made)
            part._modules[key] = made.get(child)

    def train(self, mode: bool = True) -> DeployedModule:
        """Each submodule gets the mode that the original's train() gave it."""
        super().train(mode)
        for path, part, _ in self._parts:
            (part or self).training = self._modes[mode].training[path]
        return self

    def remove(self) -> None:
        """Removes the model from its workers now."""
        self._model.remove()

    def _check_unchanged(self, mode: Mode) -> None:
        for path, inner, members in self._parts:
            part, name = inner or self, path or "the module itself"
            if [*map(id, part._members())] != [*map(id, members)]:
                self._refuse(
                    f"the parameters, buffers and submodules of {name} cannot be replaced; "
                    "use copy_(), or load_state_dict() without assign=True"
                )
            if part.training != mode.training[path]:
                self._refuse(
                    f"{name} cannot have a mode of its own; call train() or eval() on the whole, "
                    "and to keep a part in eval mode, override train() before deploy()"
                )
            has_hooks = part._forward_hooks or part._forward_pre_hooks
            if inner and (has_hooks or part._backward_hooks or part._backward_pre_hooks):
                self._refuse(f"a hook on {name} would never run; put it on the whole module")
        for key, parameter in self._remote_parameters.items():
            if parameter.requires_grad and not parameter._stored.trainable:
                self._refuse(f"{key} stays frozen; deploy it unfrozen, and freeze it afterwards")

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if torch._C._is_any_autocast_enabled():
            self._refuse(
                "autocast cannot reach it; call it under torch.autocast(..., enabled=False), "
                "or use autocast inside its forward() before deploy()"
            )
        mode = self._modes[self.training]
        self._check_unchanged(mode)
        if mode.is_random and torch._C._current_graph_task_id() != -1:
            self._refuse(
                "torch.utils.checkpoint cannot repeat its random numbers; "
                "call it outside the checkpoint, and give deploy() recompute=True"
            )
        tensors = self._inputs.flatten(args, kwargs)
        for index, dimension in mode.not_one:
            if tensors[index].shape[dimension : dimension + 1] == (1,):
                raise InvalidError(
                    f"dimension {dimension} of {self._inputs.paths[index]} cannot be 1, since the "
                    "module's code then takes a branch that its export does not have"
                )
        callee = self._model.callee(self.training, mode)
        parameters = list(self._remote_parameters.values())
        returned, written = mode.results.unflatten(_autograd.call(callee, tensors, parameters))
        for index, value in written.items():
            tensors[index].copy_(value)
        return returned
