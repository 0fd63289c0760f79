"""What the Python package sends and gets back."""

import ctypes
import gc
import weakref

import hosting
import numpy as np
import pytest
import tensord
from binding import run_python

DTYPES = ["float32", "float64", "float16", "int64", "int32", "int16", "int8", "uint8", "bool"]
CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def assert_same(got, expected):
    assert isinstance(got, np.ndarray)
    assert (got.dtype.name, got.shape) == (expected.dtype.name, expected.shape)
    np.testing.assert_array_equal(got, expected)


class Exporter:
    """Nothing but DLPack. It can relabel its tensor, for dtypes and devices that NumPy lacks."""

    def __init__(self, array, kind=None, device=None):
        self.array, self.kind, self.device = array, kind, device

    def __dlpack__(self):
        capsule = self.array.__dlpack__()
        get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = get(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        after_data = tensor + ctypes.sizeof(ctypes.c_void_p)
        if self.device is not None:
            ctypes.c_int32.from_address(after_data).value = self.device
        if self.kind is not None:
            ctypes.c_uint8.from_address(after_data + 12).value = self.kind
        return capsule


@pytest.mark.parametrize("order", "<>")
@pytest.mark.quick
def test_every_dtype_in_either_byte_order(echo, order):
    for name in DTYPES:
        array = CUBE.astype(np.dtype(name).newbyteorder(order))
        assert_same(echo(array), array)


def test_any_strides(echo):
    unaligned = np.frombuffer(b"\0" + CUBE.tobytes(), np.float32, offset=1)
    views = [CUBE.T, CUBE[::-1, :, ::2], np.asfortranarray(CUBE), CUBE[:0], CUBE[1, 2, 3, ...]]
    for view in [*views, np.broadcast_to(CUBE[0, 0], (5, 4)), unaligned]:
        assert_same(echo(view), view)
    for view in views:
        assert_same(echo(Exporter(view)), view)


def test_dlpack_gives_its_tensor_back(echo):
    array = CUBE.copy()
    alive = weakref.ref(array)
    echo(Exporter(array))
    del array
    assert alive() is None


def test_bfloat16_comes_back_as_float32(echo):
    numbers = np.array([[1.5, -(2.0**100)], [np.inf, 0]], np.float32)
    bits = (numbers.view(np.uint32) >> 16).astype(np.uint16)
    assert_same(echo(Exporter(bits.T, kind=4)), numbers.T)
    assert_same(echo(Exporter(bits[0, 0, ...], kind=4)), numbers[0, 0, ...])


@pytest.mark.parametrize(("dtype", "most"), [("q8_0", 127), ("q4_0", -8)])
def test_a_quantized_tensor_comes_back_as_float32(rpc, dtype, most):
    exact = np.float32([[most, *np.arange(31) % 8]]) * np.float32([[1], [0.5], [-4]])
    stored = tensord.put("w0", exact, dtype=dtype)
    assert stored.info()["dtype"] == dtype
    assert_same(stored.to_here(), exact)
    assert_same(tensord.put("w0", exact[:0], dtype=dtype).to_here(), exact[:0])


def test_pytorch_tensors(rpc):
    torch = pytest.importorskip("torch")
    for name in [*DTYPES, "bfloat16"]:
        tensor = torch.from_numpy(CUBE).to(getattr(torch, name)).permute(2, 0, 1)[1:]
        stored = tensord.put("w0", tensor)
        assert stored.info()["dtype"] == name
        assert_same(stored.to_here(), (tensor.float() if name == "bfloat16" else tensor).numpy())
    weight = torch.nn.Parameter(torch.ones(2))
    assert tensord.rpc_sync("w0", torch.add, (weight, 1)).tolist() == [2, 2]
    assert tensord.rpc_sync("w0", torch.Tensor.to, (weight, torch.int8)).dtype == np.int8
    assert tensord.rpc_sync("w0", torch.nn.functional.relu, (weight,)).tolist() == [1, 1]
    with tensord.context(), pytest.raises(tensord.InvalidError, match="requires grad"):
        tensord.rpc_sync("w0", torch.add, (weight, 1))

    stored = tensord.put("w0", weight, requires_grad=True)
    with tensord.context() as context_id:
        tensord.backward(context_id, [tensord.remote("w1", torch.sum, (stored,))])
        tensord.DistributedOptimizer(torch.optim.SGD, [stored], lr=0.25).step(context_id)
    assert torch.from_numpy(stored.to_here()).tolist() == [0.75, 0.75]


HISTORY = """
import tensord, torch, warnings
tensord.init_rpc()
weight = torch.nn.Parameter(torch.ones(2))

def put(tensor):
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            assert tensord.put("w0", tensor, requires_grad=True).to_here().tolist() == [1, 1]
        except tensord.InvalidError as error:
            return "refused" if "detach()" in str(error) else error
    return "warned" if warned else "put"

derived = weight * 1
print(put(weight), put(derived))
with tensord.context():
    print(put(weight), put(derived), put(derived.detach()))
    for no_grad in (torch.no_grad, tensord.no_grad):
        with no_grad():
            print(put(derived))
"""


@hosting.needs_torch
def test_put_does_not_cut_a_history_silently(cluster):
    printed = run_python(HISTORY, hosting.TORCH_PYTHON, TENSORD_CLUSTER=cluster.file)
    assert printed.splitlines() == ["put warned", "put refused put", "put", "put"]


def test_a_reference_has_the_truth_of_its_value(rpc):
    values = (False, 0, [[0.0]], True, [-2], float("nan"))
    references = {tensord.put("w0", value): index >= 3 for index, value in enumerate(values)}
    assert [bool(reference) for reference in references] == list(references.values())
    assert not tensord.remote("w0", "any", ([False],))
    with pytest.raises(RuntimeError, match="ambiguous"):
        bool(tensord.put("w0", [False, False]))
    with pytest.warns(RuntimeWarning, match="ambiguous"):
        assert tensord.put("w0", [1, 1])
    with pytest.raises(tensord.NotFoundError):
        bool(tensord.remote("w0", "absent"))


def test_a_result_is_not_copied_and_outlives_everything_else(cluster):
    numbers = np.arange(3 << 20, dtype=np.int32)
    with tensord.Client(cluster.file) as client:
        result = client.put("w0", numbers).to_here()
    tail = result[1:]
    assert not result.flags.owndata and result.flags.writeable and result.flags.aligned
    del client, result
    gc.collect()
    assert_same(tail, numbers[1:])


def test_plain_values_keep_their_types(echo):
    values = (None, True, -(2**63), 0.1, "größe", ["a", 1], {"k": {"": [None]}})
    got = echo(*values)
    assert got == values
    assert list(map(type, got)) == list(map(type, values))
    assert echo() is None
    assert echo(np.float32(0.5), np.uint8(3), np.True_, np.float16, np.dtype(">i4")) == (
        *(0.5, 3, True),
        *("float16", "int32"),
    )


def test_rectangular_lists_of_numbers_travel_packed(echo):
    assert_same(echo([[1, 2], (3, np.int8(4))]), np.array([[1, 2], [3, 4]], np.int64))
    assert_same(echo([1, 0.1]), np.array([1, 0.1]))
    assert_same(echo([True]), np.array([True]))
    assert [row.tolist() for row in echo([[1], [2, 3]])] == [[1], [2, 3]]
    assert isinstance(echo([CUBE, CUBE]), list)


def test_a_reference_can_travel_itself(echo):
    rref = echo.client.get_rref("w0:a.b")
    assert echo({"it": rref.as_reference()}) == {"it": rref}


def endless():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("value", "kind", "words"),
    [
        (np.zeros(2, np.uint32), tensord.InvalidError, "dtype uint32 is not supported"),
        (np.array([object()]), tensord.InvalidError, "dtype object"),
        (Exporter(np.zeros(2, np.complex64)), tensord.InvalidError, "dtype complex64"),
        (Exporter(CUBE, device=2), tensord.InvalidError, "CPU's memory"),
        (np.ma.masked_less(CUBE, 2), tensord.InvalidError, "masked"),
        (np.zeros([1] * 13), tensord.Error, "13"),
        (2**63, tensord.InvalidError, "does not fit in int64"),
        ([1, 2**63], tensord.InvalidError, "does not fit in int64"),
        ("a\0b", tensord.InvalidError, "NUL"),
        (endless(), tensord.LimitError, "64 deep"),
        ({1: 2}, TypeError, "expected a str"),
        (b"bytes", TypeError, "type bytes"),
    ],
    ids=range(12),
)
def test_what_cannot_be_sent_is_refused(echo, value, kind, words):
    with pytest.raises(kind, match=words):
        echo(value)


def test_put_gives_numbers_the_dtypes_of_pytorch(rpc):
    assert_same(tensord.put("w0", [1, 2.5]).to_here(), np.array([1, 2.5], np.float32))
    assert_same(tensord.put("w0", 3).to_here(), np.array(3, np.int64))
    assert_same(tensord.put("w0", np.float64(0.1)).to_here(), np.array(0.1))
    assert_same(tensord.put("w0", [0.1], dtype="double").to_here(), np.array([0.1]))
    assert tensord.put("w0", CUBE, dtype="bfloat16").info()["bytes"] == 48
    with pytest.raises(tensord.InvalidError, match="rectangular"):
        tensord.put("w0", [[1], [2, 3]])
