"""`cat` appends in place where it can, and no user can tell but by the bytes."""

import pytest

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
