"""The nn.Module that stands for an instance on a worker."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._calls import Worker
from .._client import Client, default_client
from .._errors import InvalidError, NotFoundError
from ._autograd import Call, Callee, as_returned
from ._context import in_context
from ._mirror import Part, Whole, remote_weight
from ._model import Model
from ._stored import Weight
from ._tensor import RemoteTensor, parameter_named

_BUILT_IN = frozenset(("parameters", "train", "eval", "remove"))
_UNDESCRIBED: Mapping[str, Any] = {"kind": "Module", "version": 1, "attributes": ()}


def _layout(model: Model, timeout: float | None) -> Any:
    with in_context(model.client, None):
        return model.client.rpc_sync(
            model.worker, f"{model.name}.parameters", (True,), None, timeout
        )


def _completed(model: Model, item: Mapping[str, Any]) -> dict[str, Any]:
    """Adds what the weight's owner knows of it."""
    worker = item.get("worker", model.worker)
    text = f"{worker}:{model.name}.{item['keys'][0]}"
    info = model.client.get_rref(text).info()
    facts = {key: info[key] for key in ("dtype", "shape", "device")}
    return {**item, **facts, "worker": worker, "text": text}


class RemoteModule(Whole):
    """Creates an instance on a worker of what is marked there with @tensord.module.

    `module` is that class or its name, and `args` and `kwargs` are its constructor's. Without a
    `name`, the worker drops the instance when this is collected or the client closes. `timeout`
    is for the creation and for each call.
    """

    def __init__(
        self,
        to: Worker,
        module: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
        *,
        name: str | None = None,
        timeout: float | None = None,
        client: Client | None = None,
    ) -> None:
        if not isinstance(args, (tuple, list)):
            raise TypeError(f"args must be a tuple or a list, not {type(args).__name__}")
        client = client or default_client()
        model = Model(client, client.get_worker_info(to).name, name)
        with in_context(client, None):
            client.rpc_sync(model.worker, module, (model.name, *args), kwargs, timeout)
        try:
            self._connect(model, timeout, is_new=True)
        except InvalidError:
            model.remove()
            raise

    @classmethod
    def attach(
        cls, to: Worker, name: str, *, timeout: float | None = None, client: Client | None = None
    ) -> RemoteModule:
        """For an instance or a deployed model that the worker has already, and keeps."""
        client = client or default_client()
        made: RemoteModule = cls.__new__(cls)
        made._connect(Model(client, client.get_worker_info(to).name, name), timeout, is_new=False)
        return made

    def _connect(self, model: Model, timeout: float | None, is_new: bool) -> None:
        client, prefix = model.client, f"{model.name}."
        listed = [x for x in client.list_ops(model.worker, timeout=timeout) if x["language"]]
        methods = {x["name"].removeprefix(prefix) for x in listed if x["name"].startswith(prefix)}
        if "remove" not in methods:
            raise NotFoundError(f"{model.worker} has no instance or model called '{model.name}'")
        is_module = methods >= _BUILT_IN  # an instance of a plain class has no weights or mode
        layout = _layout(model, timeout) if is_module else {}
        described = {item["path"]: item for item in layout.get("modules", ())}
        own = described.get("", _UNDESCRIBED)
        Part.__init__(self, own["kind"], own["version"], is_deployed=False)
        self._model, self._timeout, self._has_mode = model, timeout, is_module
        self._methods = methods - (_BUILT_IN if is_module else {"remove"})
        self._mirror(described, [_completed(model, x) for x in layout.get("weights", ())], is_new)
        self._seal()
        if taken := sorted(self._methods & {*dir(Whole), *vars(self)} - {"forward"}):
            raise InvalidError(
                f"the method {taken[0]} has a name that every RemoteModule has; mark it with "
                "@tensord.function(name=...)"
            )
        self._model.training = layout.get("training", True)
        Part.train(self, self._model.training)
        self._fix_attributes(own["attributes"])

    def _part(self, path: str, described: Mapping[str, Any]) -> Part:
        if not path:
            return self
        outer, _, key = path.rpartition(".")
        modules = self._part(outer, described)._modules
        if key not in modules:
            item = described.get(path, _UNDESCRIBED)
            modules[key] = Part(item["kind"], item["version"], is_deployed=False)
            modules[key]._fix_attributes(item["attributes"])
        part: Part = modules[key]
        return part

    def _known(self, item: Mapping[str, Any]) -> RemoteTensor | None:
        """Handles on one instance share its parameters, and so their gradients."""
        known = parameter_named(self._model.client, item["text"])
        if (
            known is None
            or not isinstance(weight := known._stored, Weight)
            or not weight.fits(item)
        ):
            return None
        self._model = weight.model
        return known

    def _mirror(
        self, described: Mapping[str, Any], weights: list[dict[str, Any]], is_new: bool
    ) -> None:
        tensors: dict[str, RemoteTensor] = {}
        for item in weights:
            tensor = None if is_new else self._known(item)
            tensor = remote_weight(self._model, item) if tensor is None else tensor
            tensors |= dict.fromkeys(item["keys"], tensor)
        for path in described:
            self._part(path, described)
        ordered = [key for item in described.values() for key in item["keys"]]
        parameters = {
            key for item in weights if item["kind"] == "parameter" for key in item["keys"]
        }
        for key in ordered or tensors:
            path, _, last = key.rpartition(".")
            part = self._part(path, described)
            (part._parameters if key in parameters else part._buffers)[last] = tensors[key]

    def train(self, mode: bool = True) -> RemoteModule:
        """Sets the mode on the worker, for all its callers."""
        super().train(mode)
        if self._has_mode:
            self._model.set_mode(mode)
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        layout = _layout(self._model, self._timeout) if self._has_mode else {}
        for key in layout.get("unsaved", ()):  # a call may have added it
            self._refuse(f"its state_dict() would differ in {key}; use a method")
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _start_method(self, suffix: str, args: Any, kwargs: Any) -> Call:
        model = self._model
        self._check_unchanged({})
        if self._has_mode and model.training != self.training:
            model.set_mode(self.training)
        callee = Callee(model.client, model.worker, model.name + suffix, model, None, self._timeout)
        return Call(callee, args, kwargs)

    def _start(self, args: Any, kwargs: Any) -> tuple[Call, Callable[[list[Any]], Any]]:
        return self._start_method("", args, kwargs), as_returned

    def _call_method(self, method: str, waits: bool, /, *args: Any, **kwargs: Any) -> Any:
        started = self._start_method(f".{method}", args, kwargs)
        return started.wait(as_returned) if waits else started.future(as_returned)

    def __getattr__(self, name: str) -> Any:
        """Each marked method is there as NAME, and as NAME_async."""
        for method in (name, name.removesuffix("_async")):
            if method in vars(self).get("_methods", ()):
                return functools.partial(self._call_method, method, method == name)
        return super().__getattr__(name)
