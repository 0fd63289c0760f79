"""The methods of torch.Tensor that a reference has, each of which is one op."""

from collections.abc import Callable
from typing import Any

from ._ops import apply, method

# The ops that mean what the method of their name means.
SAME = """
    abs acos acosh add addcdiv addcmul addmm all amax amin any argmax argmin argsort asin asinh atan
    atan2 atanh baddbmm bernoulli bincount bitwise_and bitwise_left_shift bitwise_not bitwise_or
    bitwise_right_shift bitwise_xor bmm ceil chunk clamp clone contiguous cos cosh count_nonzero
    cummax cummin cumprod cumsum detach diag diag_embed diagonal diagonal_scatter diff div dot eq
    erf erfc erfinv exp exp2 expand expand_as expm1 flatten flip floor floor_divide fmod gather ge
    gt histc index_add index_copy index_fill index_put index_select isclose isfinite isinf isnan le
    lerp log log10 log1p log2 log_softmax logaddexp logical_and logical_not logical_or logical_xor
    logit logsumexp lt masked_fill masked_scatter masked_select matmul max maximum mean min minimum
    mm movedim mul multinomial mv nan_to_num narrow ne neg nonzero norm outer permute pow prod
    reciprocal relu remainder repeat repeat_interleave reshape roll round rsqrt scatter scatter_add
    scatter_reduce select select_scatter sigmoid sign sin sinh slice_scatter softmax sort sqrt
    square squeeze std sub sum t take_along_dim tan tanh tensor_split tile to topk transpose tril
    triu trunc unbind unflatten unique_consecutive unsqueeze var view xlogy
""".split()  # noqa: SIM905

RENAMED = {
    "absolute": "abs",
    "broadcast_to": "expand",
    "clamp_min": "clamp",
    "clip": "clamp",
    "divide": "div",
    "moveaxis": "movedim",
    "multiply": "mul",
    "negative": "neg",
    "ravel": "flatten",
    "subtract": "sub",
    "swapaxes": "transpose",
    "swapdims": "transpose",
    "true_divide": "div",
    "unfold": "unfold_dim",
}

# What each passes to the op `to`.
_CONVERSIONS = {
    "bfloat16": "bfloat16",
    "bool": "bool",
    "byte": "uint8",
    "char": "int8",
    "cpu": "cpu",
    "double": "float64",
    "float": "float32",
    "half": "float16",
    "int": "int32",
    "long": "int64",
    "short": "int16",
}


def _split(self: Any, split_size: object = None, dim: int = 0, **kwargs: object) -> Any:
    return apply("split", self, kwargs.pop("split_size_or_sections", split_size), dim, **kwargs)


def _reshape_as(self: Any, other: Any) -> Any:
    return apply("reshape", self, tuple(other.shape))


METHODS: dict[str, Callable[..., Any]] = {
    **{op: method(op) for op in SAME},
    **{name: method(op) for name, op in RENAMED.items()},
    **{name: method("to", target) for name, target in _CONVERSIONS.items()},
    "clamp_max": lambda self, max: apply("clamp", self, max=max),
    "reshape_as": _reshape_as,
    "split": _split,
    "type_as": lambda self, other: apply("to", self, other),
    "view_as": _reshape_as,
    "where": lambda self, condition, other: apply("where", condition, self, other),
}
