"""A second client, written from docs/protocol.md alone, that can also break its rules."""

import configparser
import functools
import importlib.util
import socket
import ssl
import struct
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from harness import PATIENCE, ROOT

DTYPES = {"float32": 1, "float64": 2, "int64": 5, "uint8": 9, "bool": 10}
INLINE = 128 << 10


@functools.cache
def messages(name="tensord"):
    """The module that protoc makes from one of the project's .proto files."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["protoc", f"-I{ROOT / 'proto'}", f"--python_out={folder}", f"{name}.proto"]
        subprocess.run(command, check=True, timeout=PATIENCE)
        spec = importlib.util.spec_from_file_location("pb", Path(folder, f"{name}_pb2.py"))
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    return module


def frame(envelope, payload=b""):
    packed = envelope if isinstance(envelope, bytes) else envelope.SerializeToString()
    return struct.pack(">II", len(packed), len(payload)) + packed + payload


def describe(array):
    return {"dtype": DTYPES[array.dtype.name], "shape": array.shape}


def stored(key, pending=False, worker=""):
    return {"stored": handle(key, pending, worker)}


def handle(key, pending=False, worker=""):
    return {"worker": worker, "key": key, "pending": pending}


def address(cluster, worker):
    settings = configparser.ConfigParser()
    settings.read(cluster.file)
    host, _, port = settings[f"worker {worker}"]["address"].rpartition(":")
    return host, int(port)


def credentials(cluster, identity):
    """`identity` is the path of a certificate without ".pem", or None to show none."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname = False
    tls.load_verify_locations(cluster.folder / "ca.pem")
    if identity:
        tls.load_cert_chain(f"{identity}.pem", f"{identity}.key")
    return tls


def handshake(cluster, worker, identity, tls=None):
    tls = tls or credentials(cluster, identity)
    plain = socket.create_connection(address(cluster, worker), PATIENCE)
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return tls.wrap_socket(plain)


class Wire:
    """One connection. Keywords are fields of the envelope, with dicts for messages."""

    def __init__(self, cluster, worker="w0", identity="admin", tls=None):
        self.socket = handshake(cluster, worker, cluster.folder / identity, tls)
        self.stream = self.socket.makefile("rb")
        self.last_id = 0
        self.answers = {}
        self.hello = self.read()[0].hello

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stream.close()
        self.socket.close()

    def read(self):
        prefix = self.stream.read(8)
        if len(prefix) < 8:
            raise ConnectionError("the worker closed the connection")
        size, payload_size = struct.unpack(">II", prefix)
        envelope = messages().Envelope.FromString(self.stream.read(size))
        return envelope, self.stream.read(payload_size)

    def write(self, payload=b"", **fields):
        self.socket.sendall(frame(messages().Envelope(**fields), payload))

    def start(self, *arrays, context=None, **fields):
        """Sends a request with its arrays inline, and gives its id."""
        self.last_id += 1
        if arrays:
            fields["tensors"] = [describe(array) for array in arrays]
        if context:
            fields["autograd"] = {"context": context}
        self.write(b"".join(array.tobytes() for array in arrays), id=self.last_id, **fields)
        return self.last_id

    def finish(self, request):
        """The response's envelope and inline payload."""
        while request not in self.answers:
            envelope, payload = self.read()
            if envelope.HasField("ping"):
                self.write(pong={})
            elif envelope.reply_to and not envelope.partial:
                self.answers[envelope.reply_to] = (envelope, payload)
        return self.answers.pop(request)

    def result(self, request):
        """The envelope of a request that must succeed."""
        envelope = self.finish(request)[0]
        assert not envelope.HasField("error"), envelope.error
        return envelope

    def failure(self, request):
        """The status and message of one that must fail."""
        envelope = self.finish(request)[0]
        assert envelope.HasField("error"), envelope
        return envelope.error.status, envelope.error.message

    def ask(self, *arrays, **fields):
        return self.result(self.start(*arrays, **fields))

    def refused(self, *arrays, **fields):
        return self.failure(self.start(*arrays, **fields))

    def array(self, request):
        """The one small tensor of a response, as nested lists."""
        envelope, payload = self.finish(request)
        assert len(envelope.tensors) == 1, envelope
        dtype = next(name for name, code in DTYPES.items() if code == envelope.tensors[0].dtype)
        return np.frombuffer(payload, dtype).reshape(tuple(envelope.tensors[0].shape)).tolist()

    def fetch(self, key):
        return self.array(self.start(fetch={"handles": [handle(key)]}))

    def is_closed(self):
        """Reads on until the worker hangs up. It fails by timing out if the worker never does."""
        try:
            for _ in range(1000):
                self.read()
        except (ConnectionError, ssl.SSLError):
            return True
        return False
