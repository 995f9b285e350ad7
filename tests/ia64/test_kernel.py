"""Stacks from each kind of dump of the toy kernel, sound and damaged."""

import pytest

from ia64.binutils import tool
from ia64.toy import EXPECTED, IDENTITY, MIB, Guest, pack_notes
from kernel.toy import words
from support import harness


@pytest.fixture
def guest(tmp_path):
    return Guest(tmp_path)


@pytest.mark.parametrize("page_size, levels, loaded_at", [
    (0x4000, 3, 64 * MIB), (0x4000, 4, 0x3004000000), (0x10000, 3, 0), (0x1000, 4, 128 * MIB)])
def test_an_elf_dump(tmp_path, page_size, levels, loaded_at):
    guest = Guest(tmp_path, page_size, levels, loaded_at)
    tasks, warnings = guest.stack(guest.elf())
    guest.check(tasks)
    assert not warnings and tasks["reader"]["frames"][1]["module"] == "driver"


def test_a_compressed_dump(guest):
    tasks, warnings = guest.stack(guest.kdump())
    guest.check(tasks)
    assert not warnings


@pytest.mark.parametrize("levels", [3, 4])
@pytest.mark.parametrize("has_note", [True, False])
def test_raw_memory(tmp_path, levels, has_note):
    guest = Guest(tmp_path, levels=levels)
    if has_note:
        guest.place(pack_notes(guest.vmcoreinfo()))
    tasks, [warning] = guest.stack(guest.raw())
    guest.check(tasks, list(EXPECTED)[1:])
    assert tasks["swapper"]["stop"] == "no_registers" and "no registers" in warning
    (tmp_path / "registers").write_text(" ".join(f"{name}={value:x}" for name, value in {
        **guest.running.registers, **guest.running.frame()}.items()))
    guest.check(guest.stack(guest.raw(), "--registers", tmp_path / "registers")[0])


def test_kdumps_own_note_gives_way_to_the_switch_stack(tmp_path):
    guest = Guest(tmp_path)
    tool("objcopy", "--redefine-sym", "panic=crash_save_this_cpu", guest.vmlinux)
    guest.running["r13"] = guest.tasks[1]
    frames = guest.stack(guest.elf())[0]["swapper"]["frames"]
    assert [int(frame["pc"], 16) for frame in frames] == guest.truth["reader"]


def stops_in_the_module(task, depth=2):
    return len(task["frames"]) == depth and task["stop"] == "no_unwind_table"


def test_without_unw_tables_the_walk_ends_in_the_module(guest):
    guest.write(guest.at["image_table"], words(0))
    tasks, _ = guest.stack(guest.elf())
    assert stops_in_the_module(tasks["reader"])
    guest.check(tasks, ["swapper", "newborn"])


@pytest.mark.parametrize("next_table, problem", [(None, "loops"), (IDENTITY, "cannot be read")])
def test_a_broken_unw_tables(guest, next_table, problem):
    guest.write(guest.core_table, words(next_table or guest.at["image_table"]))
    tasks, [warning] = guest.stack(guest.elf())
    assert f"unw.tables {problem}" in warning and stops_in_the_module(tasks["insmod"], 4)
    guest.check(tasks, ["reader"])


@pytest.mark.parametrize("name", ["vectors", "ia64_switch_to"])
def test_code_that_the_table_does_not_describe(guest, name):
    guest.running["ip"] = guest.at[name] + 1
    assert stops_in_the_module(guest.stack(guest.elf())[0]["swapper"], 1)


def test_a_backing_store_outside_the_dump(guest):
    guest.running["bsp"] = IDENTITY + 0x1000
    task = guest.stack(guest.elf())[0]["swapper"]
    assert task["stop"] == "not_in_dump" and "backing store" in task["stop_detail"]


def test_memory_without_the_kernel(guest):
    guest.write(guest.at["init_uts_ns"], bytes(200))
    done = harness.backstair("stack", guest.raw(), "--vmlinux", guest.vmlinux, status=1)
    assert "vmlinux is not in the dump" in done.stderr
