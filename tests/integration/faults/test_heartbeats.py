"""Heartbeats tell a peer that is gone from one that is busy. These tests take their time."""

import os

import pytest
import tensord
from chaos import Stage
from harness import PATIENCE, wait_until
from wire import Wire

pytestmark = pytest.mark.threads

THOROUGH = pytest.mark.skipif(
    not os.environ.get("TENSORD_THOROUGH"), reason="it needs TENSORD_THOROUGH=1"
)
KERNELS = """
    local x = td.ones({1500, 1500})
    while true do x:matmul(x) end
"""


def test_a_cut_off_worker_is_lost_and_a_busy_one_is_not(tmp_path):
    """w0's one executor is never free. It calls w1, which is cut off, and w2 waits for it."""
    with Stage(tmp_path / "workers") as stage:
        client = stage.observer
        holder = 'local r, c = td.put("w0", td.ones(4)), td.context(); td.call("w0", "neg", r)'
        holding = client.run_async("w1", holder + "; td.sleep(1e6)", timeout=0)
        wait_until(lambda: stage.status("w0")["contexts"])
        waiting = client.run_async("w0", 'td.call("w1", function() td.sleep(1e6) end)', timeout=0)
        client.define("w0", "kernels", KERNELS)
        busy = client.run_async("w2", 'td.call("w0", "kernels")', timeout=0)
        wait_until(lambda: stage.status("w1")["requests"] == 2)
        with stage.partitioned([("w0", "w1"), ("w1", "w0")], silently=True):
            with pytest.raises(tensord.UnreachableError, match="w1: .* no sign of life for 8 s"):
                waiting.wait(PATIENCE)
            wait_until(lambda: not (stage.status("w0")["contexts"] or stage.status("w0")["refs"]))
        assert not busy.done()
        busy.cancel()
        holding.cancel()
        stage.assert_empty()


def test_a_member_frees_a_context_though_the_word_of_its_closing_is_lost(tmp_path):
    with Stage(tmp_path / "workers") as stage:
        client = stage.observer
        with stage.partitioned([("w0", "w1")], silently=False):
            with client.context("w0"):
                kept = client.put("w1", [1.0], detached=True)
            stage.assert_empty()
        with pytest.raises(tensord.NotFoundError):
            kept.to_here()


@THOROUGH
def test_a_worker_that_walks_and_frees_a_huge_graph_still_shows_life(new_cluster):
    cluster = new_cluster(1, "--max-nodes", 20_000_000)
    source = """
        local context <close> = td.context()
        local y = td.ones(1, {requires_grad = true})
        for _ = 1, 6e6 do y = -y end
        y:backward()
    """
    with Wire(cluster) as wire:
        request, pongs = wire.start(call={"function": "f", "source": source}), 0
        wire.socket.settimeout(10 * PATIENCE)
        while (envelope := wire.read()[0]).reply_to != request:
            pongs += envelope.HasField("pong")
        assert not envelope.HasField("error") and pongs > 0
