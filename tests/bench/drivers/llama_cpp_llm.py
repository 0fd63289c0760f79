"""The driver for llama.cpp: llama_cpp_llm.py FOLDER CONTEXT [RPC_SERVER...]."""

import ctypes
import functools
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import llama_cpp
import numpy as np
from gguf_files import gguf_file
from llama_cpp_server import ggml, log_only_errors
from llm_work import cached_path, decode, mean_loss, seconds_of, serve, write_whole
from numpy.typing import NDArray

BATCH = 512


def checked(result: Any, what: str) -> Any:
    if not result:
        raise RuntimeError(f"llama.cpp cannot {what}")
    return result


@functools.cache
def load(file: Path) -> Any:
    """By default, all layers go to the RPC servers, or else weights are repacked for this CPU."""
    settings = llama_cpp.llama_model_default_params()
    settings.use_extra_bufts = os.environ.get("TENSORD_LLAMA_REPACK") != "0"
    settings.tensor_split = (ctypes.c_float * llama_cpp.llama_max_devices())(1, 1)
    model = llama_cpp.llama_model_load_from_file(os.fsencode(file), settings)
    return checked(model, f"load {file}")


class Context:
    """One conversation, with a float16 cache."""

    def __init__(self, file: Path, length: int, flash: bool) -> None:
        self.file, self.flash, model = file, flash, load(file)
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx, settings.n_batch, settings.n_ubatch = length, length, BATCH
        settings.flash_attn_type = int(flash)
        self.handle = checked(llama_cpp.llama_init_from_model(model, settings), "make a context")
        self.vocabulary = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))

    def clear(self) -> None:
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self.handle), False)

    def logits(self, tokens: Sequence[int], rows: int) -> NDArray[np.float32]:
        """Appends the tokens, and gives the logits after the last `rows`."""
        count = len(tokens)
        ids, wanted = (llama_cpp.llama_token * count)(*tokens), (ctypes.c_int8 * count)()
        wanted[-rows:] = [1] * rows
        batch = llama_cpp.llama_batch_get_one(ids, count)
        batch.logits = wanted
        checked(llama_cpp.llama_decode(self.handle, batch) == 0, "decode")
        logits = llama_cpp.llama_get_logits(self.handle)
        size = rows * self.vocabulary
        values = ctypes.cast(logits, ctypes.POINTER(ctypes.c_float * size)).contents
        return np.frombuffer(values, np.float32).reshape(rows, -1)

    def next_token(self, tokens: Sequence[int]) -> int:
        return int(self.logits(tokens, 1).argmax())

    def fill(self, tokens: list[int]) -> None:
        """A long prompt is slow, so its cache is kept on disk."""
        name = f"{self.file.stem.partition('-')[2]}-{'flash' if self.flash else 'plain'}.state"
        path = cached_path(name, self.file.name, tokens, llama_cpp.__version__)
        room = (llama_cpp.llama_token * len(tokens))(*tokens), len(tokens)
        self.clear()
        if path.exists():
            read, count = llama_cpp.llama_state_seq_load_file, ctypes.byref(ctypes.c_size_t())
            checked(read(self.handle, os.fsencode(path), 0, *room, count), f"read {path}")
            return
        self.next_token(tokens)
        save = llama_cpp.llama_state_seq_save_file
        write_whole(path, lambda to: checked(save(self.handle, os.fsencode(to), 0, *room), "save"))


# The type of the weights, whether attention is flash attention, and the number of threads.
Settings = tuple[str, bool, int]


class Driver:
    def __init__(self, folder: Path, length: int) -> None:
        self.open = functools.cache(
            lambda weights, flash: Context(gguf_file(folder, weights), length, flash)
        )

    def context(self, settings: Settings) -> Context:
        weights, flash, threads = settings
        context = self.open(weights, flash)
        llama_cpp.llama_set_n_threads(context.handle, threads, threads)
        return context

    def prompt(self, settings: Settings, tokens: list[int]) -> float:
        """Starts a new conversation."""
        context = self.context(settings)
        context.clear()
        return seconds_of(lambda: context.next_token(tokens))

    def fill(self, settings: Settings, tokens: list[int]) -> None:
        self.context(settings).fill(tokens)

    def decode(self, settings: Settings, token: int, count: int) -> float:
        return decode(self.context(settings).next_token, token, count)

    def mean_loss(self, settings: Settings, tokens: list[int]) -> float:
        context = self.context(settings)
        context.clear()
        return mean_loss(context.logits(tokens[:-1], len(tokens) - 1), tokens[1:])


def main() -> None:
    folder, length, *servers = sys.argv[1:]
    log_only_errors()
    llama_cpp.llama_backend_init()
    for server in servers:
        found = ggml("ggml_backend_rpc_add_server")(server.encode())
        ggml("ggml_backend_register")(ctypes.c_void_p(checked(found, f"reach {server}")))
    serve(Driver(Path(folder), int(length)))


if __name__ == "__main__":
    main()
