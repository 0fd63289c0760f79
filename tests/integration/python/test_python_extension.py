"""What the C extension has to get right by hand: ownership, and when it sends."""

import collections
import ctypes
import enum
import gc
import shlex
import sys
import types
import weakref

import numpy as np
import pytest
import tensord
from binding import run_python
from harness import BUILD, PATIENCE, wait_until

pytestmark = pytest.mark.threads


def test_a_burst_leaves_even_while_the_program_holds_the_gil(rpc, cluster):
    tensorctl = shlex.join([str(BUILD / "client" / "tensorctl"), "--cluster", str(cluster.file)])
    system = ctypes.PyDLL(None).system
    for count in (9, 50, 75):
        for _ in range(10):  # the package batches only once it has seen a burst
            tensord.wait_all([tensord.rpc_async("w0", "relu", (1,)) for _ in range(100)])
        kept = [tensord.remote("w0", "relu", (1,)) for _ in range(count)]
        script = f"until {tensorctl} fetch {kept[-1]} >/dev/null 2>&1; do sleep 0.01; done"
        assert system(shlex.join(["timeout", str(PATIENCE), "sh", "-c", script]).encode()) == 0


def test_a_request_keeps_the_arrays_that_it_borrows_until_it_is_done(rpc):
    session, array = rpc._session, np.array([-1.0, 2.0])
    alive = weakref.ref(array)
    request = session.call("w0", "relu", (array,), None, tensord._options.plain(None))
    del array
    assert alive() is not None
    assert request.finish().tolist() == [0, 2]
    assert alive() is None


def test_calls_leak_no_objects(echo):
    array, text = np.arange(3.0), "x" * 9
    good = (array, array[::2], text, 2**40, 0.5, None, [[1, 2]], [text, array], {text: [0.5]})
    bad = ([array, object()], {text: "\0"}, [2**63], {1: array}, np.zeros(1, "complex64"))

    def blocks_after(rounds):
        for _ in range(rounds):
            echo(*good)
            echo.client.rpc_async("w0", "echo", good, {text: array}).then(lambda _: text).wait()
            for value in bad:
                with pytest.raises((TypeError, tensord.InvalidError)):
                    echo(array, value)
        gc.collect()
        sys._clear_type_cache()  # which holds the names of attributes
        return sys.getallocatedblocks()

    counts = sys.getrefcount(array), sys.getrefcount(text)
    before = blocks_after(100)
    assert blocks_after(400) - before < 200
    wait_until(lambda: (sys.getrefcount(array), sys.getrefcount(text)) == counts)


def test_subclasses_and_other_mappings_travel_as_their_plain_kinds(echo):
    level = enum.IntEnum("Level", "LOW HIGH").HIGH
    pair = collections.namedtuple("Pair", "a b")("x", None)
    assert echo(level, pair, types.MappingProxyType({"k": level})) == (2, ["x", None], {"k": 2})
    assert echo(np.arange(2).view(np.recarray)).tolist() == [0, 1]


def test_a_list_that_changes_while_it_is_read_is_refused(echo):
    class Emptying(int):
        def __int__(self):
            numbers.clear()
            return 1

    numbers = [Emptying(), 2, 3]
    with pytest.raises(IndexError):
        echo(numbers)


def test_a_result_is_an_ordinary_array(echo):
    result = echo(np.ones((2, 3), "float32"))
    assert result.flags.c_contiguous and result.flags.writeable and result.flags.aligned
    assert memoryview(result).format == "f"


def test_a_closed_context_leaves_other_references_to_be_dropped(rpc):
    with tensord.context() as outer:
        held = tensord.remote("w0", "relu", (1,)).wait()
        with tensord.context():
            inner = tensord.remote("w0", "relu", (1,)).wait()
        assert [item["context"] for item in tensord.list_references("w0")] == [outer]
        del held, inner
        wait_until(lambda: not tensord.list_references("w0"))


def test_a_free_threaded_python_is_refused():
    source = (
        "import sys\nsys.abiflags = 't'\n"
        "try:\n    import tensord\nexcept ImportError as error:\n    print(error)"
    )
    assert "free-threaded" in run_python(source)
