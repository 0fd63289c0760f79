"""Stands in for version 1 of the package, which Debian lacks. Each byte is a token."""

import json
import types


class Tokenizer:
    @classmethod
    def from_str(cls, text):
        if json.loads(text).get("model") != "bytes":
            raise Exception("unknown model")
        return cls()

    def compile(self):
        return CompiledTokenizer()


class CompiledTokenizer:
    def encode(self, text):
        return types.SimpleNamespace(ids=list(text.encode()))

    def decode(self, tokens):
        return bytes(tokens).decode(errors="replace")
