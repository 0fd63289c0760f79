"""Checkpoints, restores and collectives while an operator reloads, renews, removes and stops."""

import collections
import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import is_running, wait_until
from trust import reload

pytestmark = pytest.mark.threads

ROUNDS = 100 if os.environ.get("TENSORD_THOROUGH") else 6
WORKERS = ["w0", "w1", "w2"]
PARAMETERS = " ".join(f"{worker}:p" for worker in WORKERS)
TRAINING = [
    "context new w1",
    "a = remote w2 mul w0:p w1:p",
    "b = remote w0 mul %a w2:p",
    "loss = remote w1 sum %b",
    "backward %loss",
    f"step adam {PARAMETERS}",
    "context close",
    f"x y z = all-reduce {PARAMETERS}",
]


def stop(cluster, worker, *flags):
    pid = cluster.pid(worker)
    cluster.ctl("stop", worker, *flags)
    wait_until(lambda: not is_running(pid))
    cluster.restart(worker)


def stop_now(cluster, worker):
    stop(cluster, worker, "--now")


def renew(cluster, worker):
    cluster.ctl("cert", "renew", worker)
    assert "reloaded:" in reload(cluster, worker)


def revoke_the_old(cluster, worker):
    (old,) = (row for row in cluster.ctl.json("cert", "ls", worker) if row["current"])
    renew(cluster, worker)
    cluster.ctl("cert", "revoke", old["serial"])
    for each in WORKERS:
        assert "reloaded:" in reload(cluster, each)


def remove_briefly(cluster, worker):
    """From the files of the others, where a stranger takes its place. Clients have their own."""
    whole = cluster.file.read_text()
    for text in (whole.replace(f"[worker {worker}]", "[worker gone]"), whole):
        cluster.file.write_text(text)
        for other in set(WORKERS) - {worker}:
            assert "reloaded:" in reload(cluster, other)


def hang_up_and_stop(cluster, worker):
    pid = cluster.pid(worker)
    for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGHUP):
        os.kill(pid, number)
    wait_until(lambda: not is_running(pid))
    assert "info: stopped" in cluster.log(worker).rpartition("listening on")[2]
    cluster.restart(worker)


def test_a_tag_stays_whole_whatever_the_operator_does(new_saving):
    cluster, chance = new_saving(3), random.Random(8)
    clients = cluster.file.with_name("clients.conf")
    clients.write_text(cluster.file.read_text())
    ctl = cluster.ctl.with_env(TENSORD_CLUSTER=clients)
    ctl.batch([f"remote {w} ones 100000 --name p --requires-grad" for w in WORKERS])
    ctl.batch([f"put {w} 0 --name x" for w in WORKERS] + ["checkpoint t"])
    done = threading.Event()

    def keep_running(lines):
        codes = collections.Counter()
        while not done.is_set():
            ended = ctl.run("batch", stdin="\n".join(lines * 3))
            assert ended.returncode in (0, 1, 3, 4, 6), ended.stderr
            codes[ended.returncode] += 1
        return codes

    acts = [stop, stop_now, renew, revoke_the_old, remove_briefly, hang_up_and_stop]
    for number in range(ROUNDS):
        ctl.batch([f"put {w} {number} --name x" for w in WORKERS] + ["checkpoint t"])
        state = chance.choice([["checkpoint t"], ["restore t"], ["checkpoint t", "restore t"]])
        with ThreadPoolExecutor() as pool:
            done.clear()
            jobs = [pool.submit(keep_running, lines) for lines in (TRAINING, state)]
            try:
                acts[number % len(acts)](cluster, chance.choice(WORKERS))
            finally:
                done.set()
            print(acts[number % len(acts)].__name__, [job.result() for job in jobs])
        # A restore that the clients began may still be under way, and cancels this one.
        wait_until(lambda: ctl.run("restore", "t").returncode == 0, "the tag to be restored", 30)
        assert ctl.batch([f"fetch {w}:x" for w in WORKERS]) == [str(number)] * len(WORKERS)
        ctl.batch(TRAINING)
