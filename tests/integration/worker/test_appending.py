"""`cat` appends in place where it can, and no user can tell but by the bytes."""

import pytest
from checkpoints import crash, split_file
from harness import read_line

pytestmark = pytest.mark.threads

# Each tensor is compared with `stack` of its rows, which always copies.
BRANCHES = """
local dim, states, drawn = ..., {}, 0
local function row()
  drawn = drawn + 1
  return td.arange(6):reshape({2, 3}) + 10 * drawn
end
local function grow(state)
  local rows = table.move(state.rows, 1, #state.rows, 1, {})
  rows[#rows + 1] = row()
  return {rows = rows, tensor = td.cat({state.tensor, rows[#rows]:unsqueeze(dim)}, dim)}
end
local function cut(state, first, last)
  return {rows = table.move(state.rows, first, last, 1, {}),
          tensor = state.tensor:narrow(dim, first - 1, last - first + 1)}
end
local first = row()
local latest = {rows = {first}, tensor = first:unsqueeze(dim)}
for i = 1, 150 do
  local before = latest
  latest = grow(latest)
  states[#states + 1] = latest
  if i % 7 == 0 then states[#states + 1] = grow(before) end
  if i % 11 == 0 then states[#states + 1] = grow(cut(latest, 1, #latest.rows - 1)) end
  if i % 13 == 0 then latest = cut(latest, 3, #latest.rows) end
  if i % 17 == 0 then
    local other = (dim + 1) % 3
    local half = latest.tensor:narrow(other, 0, 1)
    local twice = td.cat({half, half:narrow(dim, 0, 1) * 0}, dim)
    assert(twice:sum():item() == half:sum():item())
    local wide = td.cat({latest.tensor, half}, other)
    assert(wide:sum():item() == latest.tensor:sum():item() + half:sum():item())
  end
end
local wrong = 0
for _, state in ipairs(states) do
  wrong = wrong + td.ne(state.tensor, td.stack(state.rows, dim)):sum():item()
end
return wrong
"""


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_every_branch_and_window_keeps_its_values(ctl, tmp_path, dim):
    (tmp_path / "branches.lua").write_text(BRANCHES)
    assert ctl("run", "w0", tmp_path / "branches.lua", dim) == "0"


def test_only_a_repeated_append_gets_spare_rows_and_then_copies_nothing(cluster, ctl):
    def rows_added_by(name, past):
        before = cluster.status("w0")["tensor_bytes"]
        ctl("remote", "w0", "cat", f"w0:{past},w0:row", 1, "--name", name)
        return (cluster.status("w0")["tensor_bytes"] - before) / (2 * 64 * 4)

    ctl("remote", "w0", "ones", 2, 1598, 64, "--name", "prompt")
    ctl("remote", "w0", "ones", 2, 1, 64, "--name", "row")
    assert rows_added_by("a", "prompt") == 1599
    assert rows_added_by("b", "a") == 1700
    assert rows_added_by("c", "b") == rows_added_by("d", "c") == 0
    assert rows_added_by("other", "b") == 1701


def test_a_checkpoint_is_sound_while_its_spare_rows_are_filled(new_saving, tmp_path):
    """Two views are saved as the memory that they lie in, with the spare rows of its 16 parts."""
    cluster = new_saving(1)
    ctl = cluster.ctl
    ctl.batch("""
        remote w0 ones 16 1 --name row
        a = remote w0 ones 16 100000
        a = remote w0 cat %a,w0:row 1
        remote w0 cat %a,w0:row 1 --name b
        remote w0 cat w0:b,w0:row 1 --name c
    """)
    (tmp_path / "grow.lua").write_text("""
        local past, row = ...
        print("started")
        while true do past = td.cat({past, row}, 1); td.sleep(0.001) end""")
    with ctl.start("run", "w0", tmp_path / "grow.lua", "w0:c", "w0:row") as script:
        read_line(script.stderr)
        for _ in range(4):
            ctl("checkpoint")
            split_file(cluster.state / "w0" / "state.safetensors")
    crash(cluster, "w0")
    assert ctl.batch("call w0 sum w0:b\ncall w0 sum w0:c") == ["1600032.0", "1600048.0"]


def test_spare_rows_are_left_out_where_they_would_pass_a_limit(new_cluster):
    cluster = new_cluster(1, "--max-tensor-size", "4KiB")
    lines = ["row = remote w0 ones 1", "x = remote w0 ones 1020"]
    lines += ["x = remote w0 cat %x,%row"] * 4
    assert cluster.ctl.batch([*lines, "call w0 sum %x"]) == ["1024.0"]
