"""Batches: their syntax, and that overlapping lines act as if they ran in turn."""

import json
import re
import signal
import subprocess
from pathlib import Path

import pytest
from harness import PATIENCE, read_line, wait_until

BAD = "add [1,2] [1,2,3]"


def tell(process, text):
    process.stdin.write(text.encode() + b"\n")


def ask(process, text):
    tell(process, text)
    return read_line(process.stdout)


@pytest.mark.quick
def test_batch_binds_references_and_values(ctl):
    script = """
        a = put w0 [1,9]
        b = remote w1 neg %a
        call w2 cat %a,%b
        top index = remote w0 max %a 0
        fetch %index
        v i = call w1 max %b 0
        call w0 add %v other=%top
        fetch %v
        copy = put w2 %v
        v = call w0 neg 100
        fetch %copy
    """
    assert ctl.batch(script) == ["[1, 9, -1, -9]", "1", "8", "-1", "-1"]


def test_batch_reads_lines_as_a_shell_would(ctl):
    script = """# a comment that ends in a backslash \\
        call w0 add '[1, 2]' "[10, 20]"   # another

        tensorctl\tcall w0 add [[1, 2], [3, 4]] \\
            -1
        put w0 1 --name it\\'s#"\\"$HOME"
    """
    assert ctl.batch(script) == ["[11, 22]", "[[0, 1], [2, 3]]", "w0:it's#\"$HOME"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_batch_reads_files_as_editors_save_them(ctl, tmp_path, encoding, end):
    lines = ["put w0 1 --name é", "", "call w0 neg \\", "w0:é", "fetch w0:absent"]
    (tmp_path / "steps").write_bytes(end.join(lines).encode(encoding))
    done = ctl.run("batch", "steps", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (3, "w0:é\n-1\n")
    assert done.stderr.startswith("tensorctl: steps: line 5: w0: ")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fecth %loss", "did you mean 'fetch'?"),
        ("fetch %los", "no earlier line binds %los; did you mean 'loss'?"),
        ("call w0 neg '1", "not closed"),
        ("x=put w0 1", "needs spaces"),
        ("2x = put w0 1", "cannot bind '2x'"),
        ("x =", "no command"),
        ("x = drop %loss", "no result to bind"),
        ("x y = put w0 1", "binds 2 names to 1 result"),
        ("x = call w0 max [[1]] 1", "binds 1 name to 2 results"),
        ("x = remote w0 max [[1]] 1", "2 results"),
        ("put w0 -", "standard input"),
        ("batch", "cannot run in a batch"),
        ("status --cluster other", "--cluster"),
        ("backward %loss", "context new"),
        ("call \0", "NUL"),
    ],
)
def test_batch_names_the_line_of_a_mistake(ctl, line, message):
    error = ctl.fails(2, "batch", stdin=f"loss = put w0 1\n{line}\nput w0 1 --name late\n")
    assert error.startswith("tensorctl: line 2: ")
    assert message in error
    assert ctl.json("ls") == []


def test_batch_of_nothing_or_of_no_file(ctl, tmp_path):
    assert ctl.batch("") == []
    assert "absent" in ctl.fails(3, "batch", tmp_path / "absent")
    assert "directory" in ctl.fails(2, "batch", tmp_path)


def test_batch_prints_in_order(ctl):
    slow = "x = remote w0 expand 1.0 [2000000]\nx = remote w0 cumsum %x 0\ncall w0 amax %x\n"
    quick = "".join(f"call w{index % 3} neg {index}\n" for index in range(1, 1000))
    assert [float(line) for line in ctl.batch(slow + quick)] == [2e6, *range(-1, -1000, -1)]


def test_batch_effects_come_between_their_neighbours(ctl):
    lines = ["x = put w0 0 --name x"]
    for _ in range(50):
        lines += ["y = remote w1 add w0:x 1", "call w2 neg w0:x", "x = remote w0 clone %y --name x"]
    assert ctl.batch(lines) == [str(-index) for index in range(50)]


@pytest.mark.threads
@pytest.mark.quick
def test_batch_stops_at_the_earliest_failure_and_undoes_later_lines(new_cluster):
    cluster = new_cluster(2)
    lines = [
        "call w0 neg 1",
        f"call w1 {BAD}",
        "remote w0 neg 2",
        "call w0 nothing",
        "put w0 1 --name late",
    ]
    with cluster.ctl.start("batch") as process:
        assert ask(process, "call w1 neg 0") == "0"
        with cluster.paused("w1"):
            assert ask(process, "\n".join(lines)) == "-1"
            wait_until(lambda: cluster.status("w0")["refs"] == 1, "a later line to overtake")
        assert process.wait(PATIENCE) == 2
        assert process.stdout.read() == b""
        assert process.stderr.read().startswith(b"tensorctl: line 3: w1: add: ")
    assert cluster.holdings() == {}


def test_batch_blames_an_earlier_request_before_a_later_typo(ctl):
    assert "line 1: w0: neg: reference w1:absent not found" in ctl.fails(
        3, "batch", stdin="x = remote w0 neg w1:absent\nfecth %x\n"
    )


def test_batch_closes_its_contexts_but_not_its_callers(cluster):
    script = "context new w0\nx = put w1 1\nc = context new w1\nremote w2 neg %x\n"
    with cluster.ctl.context("w2") as inside:
        for ending, code in (("", 0), (f"call w0 {BAD}\n", 2)):
            assert inside.run("batch", stdin=script + ending).returncode == code
            assert cluster.holdings() == {"w2 contexts": 1}


def test_batch_returns_to_the_previous_context(ctl):
    script = """
        outer = context new w0
        inner = context new w1
        a = put w0 1 --context %outer
        context close
        b = put w0 2
        fetch %outer
        info %a
        info %b
        context close %outer
        c = put w0 3
        info %c
    """
    outer, *infos = map(json.loads, ctl.batch(script, "--json"))
    assert [info["context"] for info in infos] == [outer, outer, None]


def test_batch_leaves_printed_and_named_references(ctl):
    [printed] = ctl.batch(["a = put w0 1", "b = remote w0 neg %a --name b", "remote w1 neg %b"])
    assert [ref["ref"] for ref in ctl.json("ls")] == ["w0:b", printed]
    ctl("drop", printed)


def test_batch_uses_a_bound_value_as_a_hyperparameter(ctl):
    script = """
        x = put w0 [1.0] --requires-grad
        context new w0
        y = remote w1 mul %x 4
        backward %y
        norm = clip-grad-norm %x max_norm=100
        rate = call w0 reciprocal %norm
        step sgd %x lr=%rate
        fetch %x
    """
    assert ctl.batch(script) == ["[0.0]"]


@pytest.mark.threads
def test_batch_answers_a_coprocess_line_by_line(ctl):
    with ctl.start("batch") as process:
        total = "1"
        for _ in range(5):
            total = ask(process, f"x = remote w0 mul {total} 2\nfetch %x")
        assert total == "32"
        tell(process, f"x = remote w0 {BAD}")
        assert process.wait(PATIENCE) == 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.threads
def test_batch_frees_all_when_it_is_signalled(cluster, number):
    with cluster.ctl.start("batch") as process:
        assert ask(process, "a = put w2 1\ncontext new w0\nb = remote w1 neg %a\nfetch %b") == "-1"
        assert cluster.holdings()
        process.send_signal(number)
        assert process.wait(PATIENCE) == -number
    cluster.assert_empty()


def test_batch_does_not_time_a_line_before_its_turn(new_cluster):
    cluster = new_cluster(2)
    with cluster.ctl.start("batch") as process:
        assert ask(process, "x = put w1 1\ncall w0 neg %x") == "-1"
        with cluster.paused("w1"):
            tell(process, "y = remote w1 op.neg %x\nz = remote w0 neg %y --timeout 2\nfetch %z")
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(2.2)
        assert read_line(process.stdout) == "1"


def test_batch_times_a_line_once_its_turn_has_come(new_cluster):
    cluster = new_cluster(2)
    with cluster.paused("w1"):
        error = cluster.ctl.fails(5, "batch", stdin="x = put w0 2\ncall w1 op.neg 3 --timeout 0.1")
    assert error == "tensorctl: line 2: w1: op.neg: timed out after 0.1 s"


def test_batch_memory_stays_flat(cluster):
    def resident_after(process, rounds):
        tell(process, "x = remote w0 add %x 1\nv = call w1 neg [1,2,3]\n" * rounds)
        count = int(ask(process, "fetch %x"))
        status = Path(f"/proc/{process.pid}/status").read_text()
        return count, int(re.search(r"VmRSS:\s*(\d+)", status)[1])

    with cluster.ctl.for_measuring_memory().start("batch") as process:
        tell(process, "x = put w0 0")
        _, before = resident_after(process, 2000)
        count, after = resident_after(process, 10000)
        assert count == 12000
        assert after - before < 2048
        wait_until(lambda: cluster.status("w0")["refs"] == 1, "old values to be dropped")
