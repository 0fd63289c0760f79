"""`remote --async`: what it returns, and how long its arguments must live."""

import pytest
from harness import wait_until

pytestmark = pytest.mark.threads


def test_an_async_op_gives_a_reference_for_each_result(ctl):
    values, indices = ctl("remote", "w0", "sort", "[3,1,2]", "--async").splitlines()
    assert [ctl.value("fetch", ref) for ref in (values, indices)] == [[1, 2, 3], [1, 2, 0]]
    ctl("drop", values, indices)


def test_an_async_op_whose_count_depends_on_its_arguments_says_what_to_do(ctl):
    ctl("remote", "w0", "split", "[3,1,2]", 1, "--async", "--name", "part")
    assert ctl.fails(2, "fetch", "w0:part").endswith("say how many with --results")


def test_the_arguments_of_an_async_call_from_another_worker_can_be_dropped_at_once(ctl):
    lines = []
    for owner in ("w0", "w1", "w2") * 10:
        lines += [f"put {owner} [1] --name x", f"y = remote w1 neg {owner}:x --from w0 --async"]
        lines += [f"drop {owner}:x", "fetch %y"]
    assert ctl.batch(lines).count("[-1]") == 30


def test_a_chain_of_async_calls_does_not_keep_every_link(cluster):
    chain = [f"x = remote w{index % 2} add %x 1 --async" for index in range(100)]
    with cluster.ctl.start("batch") as process:
        process.stdin.write("\n".join(["x = put w0 0", *chain, "fetch %x\n"]).encode())
        assert process.stdout.readline() == b"100\n"
        # One that a stalled machine could not acknowledge in time does keep its argument.
        wait_until(lambda: cluster.status("w0")["refs"] < 10, "the drops", seconds=20)


def test_an_async_line_after_a_failing_one_leaves_no_work_behind(cluster):
    script = "x = remote w0 nonesuch 1\ny = remote w0 add %x [1] --async\n"
    assert "line 1: " in cluster.ctl.fails(3, "batch", stdin=script)
    cluster.assert_empty()


def test_an_async_line_has_its_timeout_also_behind_other_lines(ctl):
    ctl("define", "w0", "spin", "-", stdin="while true do end")
    script = "call w1 neg 1\nx = remote w0 spin --async --timeout 0.2\nfetch %x --timeout 0\n"
    try:
        assert "timed out" in ctl.fails(5, "batch", stdin=script)
    finally:
        ctl("undefine", "w0", "spin")
