"""Freeing what the C library gave, without running Python code.

Python handles a signal in whatever code runs next, and drops an exception from a deallocator. A
`__del__` written in Python would therefore swallow Ctrl-C. All that these run is written in C.
"""

import functools
import itertools
import operator
import os
from collections.abc import Callable, Iterator
from typing import Any


class Finalizer(functools.partial[object]):
    """Makes its call when it is collected. Its owner keeps it in an attribute."""

    __del__ = functools.partial.__call__


class Steps:
    """Functions, written in C, that free a pointer.

    They run only in this process: the child of a fork shares the parent's sockets, and must leave
    them alone.
    """

    def __init__(self, *functions: Callable[[Any], object]) -> None:
        self._functions = functions
        self._in_this_process = map(os.getpid().__eq__, iter(os.getpid, None))

    def _calls(self, pointer: object) -> Iterator[object]:
        functions = itertools.compress(self._functions, self._in_this_process)
        return map(operator.methodcaller("__call__", pointer), functions)

    def bound(self, pointer: object) -> Callable[[], object]:
        """A function that runs them, once."""
        return functools.partial(list, self._calls(pointer))

    def finalizer(self, pointer: object) -> Finalizer:
        return Finalizer(list, self._calls(pointer))
