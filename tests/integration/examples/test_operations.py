"""Runs the commands of docs/operations.md, with each host in a network namespace of its own."""

import os

import pages

BLOCKS = pages.blocks(pages.read("docs/operations.md"))


def test_the_first_steps_are_ten_commands_at_most():
    assert len(BLOCKS[0].splitlines()) + 1 <= 10  # and the installation


def test_the_page_works_from_top_to_bottom(tmp_path):
    with pages.hosts(tmp_path, 3) as (run, nodes):
        assert run("".join(BLOCKS)) >= 9
    for index, node in enumerate(nodes):
        key = (node.etc / f"tensord/w{index}.key").stat()
        assert (key.st_mode & 0o777, key.st_uid) == (0o600, pages.SERVICE_UID or os.geteuid())
        assert not (node.etc / "tensord/ca.key").exists()
