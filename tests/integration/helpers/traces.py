"""Reads a Chrome trace, and holds it to the format and to what Perfetto needs to draw it."""

import collections
import gzip
import json
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

NUMBER = (int, Decimal)
PLACE = {"ph": str, "pid": int, "tid": int, "name": str}
SCHEMA = {
    "M": {**PLACE, "args": dict},
    "X": {**PLACE, "ts": NUMBER, "dur": NUMBER, "cat": str, "args": dict},
    "C": {**PLACE, "ts": NUMBER, "args": dict},
    "s": {**PLACE, "ts": NUMBER, "cat": str, "id": int},
    "f": {**PLACE, "ts": NUMBER, "cat": str, "id": int, "bp": str},
}
ARGS = {"id", "parent", "bytes", "detail", "shapes", "memory", "outcome"}


def unique_keys(pairs):
    assert len(dict(pairs)) == len(pairs), pairs
    return dict(pairs)


def refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


def read(path):
    raw = Path(path).read_bytes()
    return Trace((gzip.decompress(raw) if str(path).endswith(".gz") else raw).decode())


class Trace:
    def __init__(self, text):
        whole = json.loads(
            text, parse_float=Decimal, parse_constant=refuse, object_pairs_hook=unique_keys
        )
        assert set(whole) == {"traceEvents", "displayTimeUnit", "otherData"}
        self.other = whole["otherData"]
        self.phases = collections.defaultdict(list)
        for event in whole["traceEvents"]:
            schema = SCHEMA[event["ph"]]
            assert set(event) == set(schema), event
            assert all(isinstance(event[key], kind) for key, kind in schema.items()), event
            assert min(event.get("ts", 0), event.get("dur", 0)) >= 0, event
            self.phases[event["ph"]].append(event)
        self.processes = self.names("process_name", "pid")
        self.threads = self.names("thread_name", "tid")
        self.slices = [self.slice(event) for event in self.phases["X"]]
        self.by_id = {s.args["id"]: s for s in self.slices}
        assert len(self.by_id) == len(self.slices) == self.other["events"]
        for s in self.slices:
            s.parent = self.by_id[s.args["parent"]] if "parent" in s.args else None
        self.pairs = [(s.parent, s) for s in self.slices if s.cat == "handler" and s.parent]
        self.check_stacks()
        self.check_arrows()
        self.check_handlers()

    def names(self, kind, key):
        return unique_keys(
            [(e[key], e["args"]["name"]) for e in self.phases["M"] if e["name"] == kind]
        )

    def slice(self, event):
        assert set(event["args"]) <= ARGS, event
        return SimpleNamespace(
            **event,
            end=event["ts"] + event["dur"],
            worker=self.processes[event["pid"]],
            thread=self.threads[event["tid"]],
        )

    def check_stacks(self):
        """Perfetto drops a slice that overlaps only part of another on its track."""
        stacks = collections.defaultdict(list)
        for s in sorted(self.slices, key=lambda s: (s.ts, -s.dur)):
            stack = stacks[s.tid]
            while stack and stack[-1].end <= s.ts:
                stack.pop()
            assert not stack or s.end <= stack[-1].end, (stack[-1], s)
            stack.append(s)

    def check_arrows(self):
        def ends(phase):
            return unique_keys([(e["id"], (e["tid"], e["ts"])) for e in self.phases[phase]])

        assert ends("s") == {h.args["id"]: (r.tid, r.ts) for r, h in self.pairs}
        assert ends("f") == {h.args["id"]: (h.tid, h.ts) for _, h in self.pairs}

    def check_handlers(self):
        for request, handler in self.pairs:
            assert (request.cat, request.name) == ("request", handler.name)
            assert request.args["detail"] == handler.worker
            assert request.ts <= handler.ts, (request, handler)
            if request.args.get("outcome") != "unanswered":
                assert handler.end <= request.end, (request, handler)

    def find(self, cat, name=None, worker=None):
        return [
            s
            for s in self.slices
            if s.cat == cat and name in (None, s.name) and worker in (None, s.worker)
        ]

    def one(self, *wanted):
        found = self.find(*wanted)
        assert len(found) == 1, (wanted, [(s.worker, s.cat, s.name) for s in self.slices])
        return found[0]

    def check_complete(self):
        """Nothing was dropped, and every request has its handler."""
        assert self.other["dropped"] == 0
        assert len(self.pairs) == len(self.find("request")) == len(self.find("handler")) > 0


def ancestors(s):
    while s := s.parent:
        yield s
