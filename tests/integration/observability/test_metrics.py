"""The metrics port: its figures, the health check, and its limits."""

import contextlib
import re
import select
import socket
import ssl
import subprocess
import time

import numpy as np
import pytest
from harness import PATIENCE, ROOT, TENSORD, is_running, wait_until
from observing import (
    METRICS,
    clock,
    get,
    metrics_port,
    needs_faketime,
    needs_promtool,
    promtool,
    scrape,
)
from wire import Wire, address, handle


def requests(samples, kind, status):
    return samples[f'tensord_requests_total{{type="{kind}",status="{status}"}}']


@pytest.fixture
def watched(new_cluster):
    return new_cluster(1, *METRICS)


def connect(cluster):
    return socket.create_connection(("127.0.0.1", metrics_port(cluster)), PATIENCE)


def read_to_end(sock):
    received = b""
    with contextlib.suppress(ConnectionError):
        while piece := sock.recv(65536):
            received += piece
    return received


def test_the_port_is_opt_in(cluster):
    listed = subprocess.check_output(["ss", "-Hltnp"], text=True, timeout=PATIENCE)
    assert listed.count(f"pid={cluster.pid('w0')},") == 1


@needs_promtool
def test_promtool_accepts_the_metrics_and_the_alerts(new_cluster, tmp_path):
    cluster = new_cluster(2, *METRICS, "--state-dir", tmp_path)
    cluster.ctl.batch(["put w1 [1,2] --name x", "call w0 add w1:x 1"])
    cluster.ctl.fails(3, "fetch", "w0:absent")
    text = get(metrics_port(cluster), "/metrics")[1]
    done = promtool("check", "metrics", stdin=text)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert promtool("check", "metrics", stdin=text.replace("_total", "")).returncode != 0
    assert promtool("check", "rules", ROOT / "systemd/alerts.yml").returncode == 0


@pytest.mark.quick
def test_the_manual_and_the_alerts_name_the_metrics_that_there_are(new_cluster, tmp_path):
    cluster = new_cluster(1, *METRICS, "--state-dir", tmp_path)
    served = set(re.findall(r"^# TYPE (\w+)", get(metrics_port(cluster), "/metrics")[1], re.M))
    name = r"\b(?:tensord|process)_\w+"
    assert set(re.findall(name, (ROOT / "docs/monitoring.md").read_text())) == served
    assert set(re.findall(name, (ROOT / "systemd/alerts.yml").read_text())) < served


def test_the_last_checkpoint_and_the_end_of_the_certificate_are_told(new_cluster, tmp_path):
    cluster = new_cluster(1, *METRICS, "--state-dir", tmp_path)
    assert scrape(cluster)["tensord_last_checkpoint_timestamp_seconds"] == 0
    before = int(time.time()) - 1
    cluster.ctl.batch(["remote w0 zeros [1000] --name x", "checkpoint"])
    samples = scrape(cluster)
    assert before <= samples["tensord_last_checkpoint_timestamp_seconds"] <= time.time()
    assert samples["tensord_checkpoints_total"] == 1
    assert samples["tensord_last_checkpoint_bytes"] >= 4000
    ends = [
        subprocess.check_output(["openssl", "x509", "-enddate", "-noout", "-in", file], text=True)
        for file in (cluster.folder / "w0.pem", cluster.folder / "ca.pem")
    ]
    earliest = min(ssl.cert_time_to_seconds(end.strip().partition("=")[2]) for end in ends)
    assert samples["tensord_certificate_expiry_timestamp_seconds"] == earliest


@pytest.mark.threads
def test_requests_are_counted_by_type_and_status(watched):
    watched.ctl.batch(["call w0 add 1 2"] * 5)
    watched.ctl.fails(2, "call", "w0", "matmul", "[1,2]", "[1,2,3]")
    with Wire(watched) as wire:
        never = {"handles": [handle("1", pending=True)]}
        assert wire.refused(fetch=never, timeout=300_000)[0] == 5
        assert wire.refused(pong={})[0] == 8
        wire.start(fetch=never)
        wire.ask(status={})
        assert scrape(watched)["tensord_tasks"] == 1
    wait_until(lambda: requests(scrape(watched), "fetch", "abandoned") == 1)

    samples = scrape(watched)
    assert [requests(samples, "call", s) for s in ("ok", "invalid", "failed")] == [5, 1, 0]
    assert requests(samples, "fetch", "timeout") == requests(samples, "unknown", "unsupported") == 1
    duration = "tensord_request_duration_seconds"
    assert samples[f'{duration}_count{{type="call"}}'] == 6
    assert samples[f'{duration}_bucket{{type="fetch",le="+Inf"}}'] == 2
    assert samples[f'{duration}_bucket{{type="fetch",le="0.25"}}'] <= 1
    assert 0.29 < samples[f'{duration}_sum{{type="fetch"}}'] < PATIENCE
    assert watched.status("w0")["errors_total"] == 4


def test_what_callers_name_makes_no_series(watched):
    watched.ctl.fails(3, "call", "w0", "first")
    before = scrape(watched).keys()
    with Wire(watched) as wire:
        for index in range(20):
            wire.refused(call={"function": f'f{index}"}} 1\nforged{index}'})
    assert scrape(watched).keys() == before


def test_holdings_stand_beside_their_limits_and_refusals_name_them(new_cluster, tmp_path):
    cluster = new_cluster(1, *METRICS, "--max-references", 1, "--max-memory", "3MiB")
    np.save(tmp_path / "x.npy", np.zeros(1 << 20, np.uint8))
    cluster.ctl("put", "w0", tmp_path / "x.npy", "--name", "x")
    cluster.ctl("fetch", "w0:x", "-o", tmp_path / "y.npy")
    cluster.ctl("fetch", "w0:x", "-o", tmp_path / "z.npy")
    cluster.ctl.fails(7, "put", "w0", 1)
    for _ in range(2):
        cluster.ctl.fails(7, "call", "w0", "to", "w0:x", "float64")
    with Wire(cluster) as wire:
        wire.ask(open_context={"attached": True})
        samples = scrape(cluster)
    assert samples["tensord_references"] == samples["tensord_references_limit"] == 1
    assert samples["tensord_contexts"] == 1
    assert samples['tensord_tensor_bytes{device="cpu"}'] == 1 << 20
    assert samples['tensord_tensor_limit_bytes{device="cpu"}'] == 3 << 20
    assert samples["tensord_received_bytes_total"] // 2**20 == 1
    assert samples["tensord_sent_bytes_total"] // 2**20 == 2
    assert samples["process_resident_memory_bytes"] > 1 << 20
    assert 0 <= time.time() - samples["process_start_time_seconds"] < 10 * PATIENCE
    assert {k: v for k, v in samples.items() if "refusals" in k and v} == {
        'tensord_refusals_total{limit="max-references"}': 1,
        'tensord_refusals_total{limit="max-memory"}': 2,
    }


def test_a_peer_is_seen_without_any_work_and_its_loss_leaves_the_worker_healthy(new_cluster):
    cluster = new_cluster(2, *METRICS)
    wait_until(lambda: scrape(cluster)['tensord_peer_up{peer="w1"}'] == 1)
    assert scrape(cluster)["tensord_accepted_connections_total"] > 0
    cluster.kill("w1")
    wait_until(lambda: scrape(cluster)['tensord_peer_up{peer="w1"}'] == 0)
    assert get(metrics_port(cluster), "/health") == (200, "ok\n")


def test_a_peer_that_was_stopped_is_not_dialled_until_it_is_back(new_cluster):
    cluster = new_cluster(3, *METRICS)
    stopped, crashed = (f'tensord_peer_up{{peer="{peer}"}}' for peer in ("w1", "w2"))
    wait_until(lambda: all(scrape(cluster)[peer] for peer in (stopped, crashed)))
    cluster.kill("w2")
    cluster.ctl("stop", "w1")
    wait_until(lambda: stopped not in scrape(cluster) and scrape(cluster)[crashed] == 0)
    # As socket units would. w0 dials in the order of the list.
    with (
        socket.create_server(address(cluster, "w1")) as quiet,
        socket.create_server(address(cluster, "w2")) as dialled,
    ):
        assert select.select([dialled], [], [], PATIENCE)[0]
        assert not select.select([quiet], [], [], 0)[0]
    wait_until(lambda: not is_running(cluster.pid("w1")))
    cluster.restart("w1")
    wait_until(lambda: stopped in scrape(cluster))


def test_other_pages_and_methods(watched):
    port = metrics_port(watched)
    assert get(port, "/health?full=1") == (200, "ok\n")
    assert get(port, "/")[0] == 404
    assert get(port, "/metrics", "POST")[0] in (405, 501)
    with connect(watched) as sock:
        sock.sendall(b"HEAD /health HTTP/1.1\r\n\r\n")
        assert re.fullmatch(rb"HTTP/1.1 200 OK\r\n.*\r\n\r\n", read_to_end(sock), re.S)


def test_bad_and_oversized_requests_end_their_connection(watched):
    start = b"GET /metrics HTTP/1.1\r\n"
    for request in [
        b"\x16\x03\x01 not HTTP\r\n\r\n",
        b"GET /" + b"a" * 100_000,
        start + b"X: y\r\n" * 3_000 + b"\r\n",
        start + b"Content-Length: 1000000000\r\n\r\nabc",
        start + b"Transfer-Encoding: chunked\r\n\r\n" + b"0" * 100_000 + b"\r\n\r\n",
    ]:
        with connect(watched) as sock:
            with contextlib.suppress(ConnectionError):
                sock.sendall(request)
            assert b"tensord_" not in read_to_end(sock), request[:60]
    assert get(metrics_port(watched), "/health")[0] == 200


def test_idle_sockets_are_bounded_and_keep_no_scraper_out(watched):
    with contextlib.ExitStack() as stack:
        idle = [stack.enter_context(connect(watched)) for _ in range(200)]
        assert get(metrics_port(watched), "/health")[0] == 200
        assert len(select.select(idle, [], [], 0)[0]) >= 200 - 64
        watched.kill("w0", 15)


@needs_faketime
def test_a_request_that_trickles_in_is_cut_off(new_cluster):
    fast = new_cluster(1, *METRICS)
    fast.kill("w0", 15)
    fast.restart("w0", *clock("+0 x10"))
    with connect(fast) as sock, contextlib.suppress(ConnectionError):
        sock.sendall(b"GET /metrics HTTP/1.1\r\nX: ")
        wait_until(lambda: sock.send(b"y") and select.select([sock], [], [], 0.05)[0])
        assert read_to_end(sock) == b""


def test_a_port_in_use_stops_the_start(watched, tmp_path):
    flags = ["--config", watched.folder / "w0.conf", "--pid-file", tmp_path / "pid"]
    flags += ["--metrics-listen", f"127.0.0.1:{metrics_port(watched)}"]
    done = subprocess.run(
        [TENSORD, *flags], capture_output=True, text=True, timeout=PATIENCE, check=False
    )
    assert done.returncode == 1 and re.search("metrics-listen: .* in use", done.stderr)
