"""Certificates that run out under open connections."""

import contextlib
import time

from harness import PATIENCE, read_line, wait_until
from trust import Authority, reload, use_as


def ask(batch, *lines):
    batch.stdin.write("".join(f"{line}\n" for line in lines).encode())
    return read_line(batch.stdout)


def outlive(cluster, ca, life):
    """bob, carol and w1 connect with certificates that last so long, and all but bob renew."""
    holders = {"w1": "worker", "carol": "client", "bob": "client"}

    def issue(name, **dates):
        ca.issue(cluster.folder / name, f"/CN={name}/OU={holders[name]}", **dates)

    end = time.time() + life - 1
    with contextlib.ExitStack() as stack:
        try:
            for name in holders:
                issue(name, end=life)
            assert "reloaded:" in reload(cluster, "w1")
            bob, carol = (
                stack.enter_context(use_as(cluster.file, name).start("batch"))
                for name in ("bob", "carol")
            )
            assert ask(bob, "context new w0", "call w0 neg 1") == "-1"
            start = ["context new w0", "y = remote w1 mul w0:x 3", "z = remote w0 sum %y"]
            assert ask(carol, *start, "fetch %z") == "6.0"
            issue("w1")
            issue("carol")
            assert "reloaded:" in reload(cluster, "w1")
            time.sleep(1)  # a client looks at its files once a second
            assert ask(carol, "fetch %z", "fetch %y") == "6.0" == read_line(carol.stdout)
        except (AssertionError, BrokenPipeError):
            if time.time() < end:
                raise
        if time.time() >= end:
            return False

        wait_until(lambda: "disconnected bob" in cluster.log("w0"))
        assert "the certificate of 'bob' expired on" in cluster.log("w0")
        wait_until(lambda: cluster.status("w0")["contexts"] == 1, "bob's context to be freed")
        bob.stdin.write(b"call w0 neg 1\n")
        assert bob.wait(PATIENCE) == 6 and b"expired" in bob.stderr.read()
        # Her context rests on her connection to w0, and on w1's.
        assert ask(carol, "backward %z", "grad w0:x") == "3.0"
        assert "disconnected" not in cluster.log("w0").replace("disconnected bob", "")
    return True


def test_a_caller_is_cut_off_as_it_expires_unless_it_has_renewed(new_cluster):
    for life in (5, 20, 80):  # a slow machine may miss a short life
        cluster = new_cluster(2)
        cluster.ctl("put", "w0", "2.0", "--name", "x", "--requires-grad")
        if outlive(cluster, Authority(cluster.folder / "ca", cluster.folder / "desk"), life):
            return
    raise AssertionError("the certificates expired before they could be renewed")
