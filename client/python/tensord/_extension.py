"""Loads the C extension, tensord._core, from wherever this copy of the package has it."""

from __future__ import annotations

import contextlib
import ctypes
import importlib.util
import os
import sys
import zipimport
from importlib.machinery import ExtensionFileLoader
from pathlib import Path

_NAME = "tensord._core"
_FILE = "_core.abi3.so"
_MFD_CLOEXEC = 1


def build_folder() -> Path | None:
    """That of the checkout from which the package runs."""
    for root in Path(__file__).resolve().parents[3:4]:
        if (root / "client" / "include" / "tensord.h").is_file():
            return root / "build"
    return None


def _find(cleanups: contextlib.ExitStack) -> str:
    installed = Path(__file__).with_name(_FILE)
    if __spec__ and isinstance(__spec__.loader, zipimport.zipimporter):
        # A worker's own copy. Some builds of Python, such as conda's, lack os.memfd_create().
        descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(_FILE.encode(), _MFD_CLOEXEC)
        if descriptor < 0:
            raise ImportError(f"cannot unpack {_FILE}: {os.strerror(ctypes.get_errno())}")
        cleanups.callback(os.close, descriptor)
        with open(descriptor, "wb", closefd=False) as file:
            file.write(__spec__.loader.get_data(str(installed)))
        # dlopen() remembers paths, so this one is spelled as no later library's will be.
        return f"/proc/self/fd/././{descriptor}"
    places = [installed]
    if build := build_folder():
        places.append(build / "client" / "python" / _FILE)
    if library := os.environ.get("TENSORD_LIBRARY"):  # in a build folder of another name
        places.append(Path(library).resolve().parent.parent / "python" / _FILE)
    for place in places:
        if place.is_file():
            return str(place)
    raise ImportError(f"tensord's C extension {_FILE} is missing; in a checkout, run ./dev build")


def _load() -> None:
    if "t" in sys.abiflags:  # its objects have another layout than the stable ABI's
        raise ImportError("tensord's C extension does not support a free-threaded Python")
    with contextlib.ExitStack() as cleanups:
        loader = ExtensionFileLoader(_NAME, _find(cleanups))
        spec = importlib.util.spec_from_loader(_NAME, loader)
        assert spec is not None
        module = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    sys.modules[_NAME] = vars(sys.modules["tensord"])["_core"] = module


_load()
