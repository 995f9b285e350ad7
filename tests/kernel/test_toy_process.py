"""--user on a made-up process (toy_process.py)."""

import functools
import json
import random
import shutil
import struct

import pytest

from kernel.toy import STACK_SIZE, Build, Toy, stack, words
from kernel.toy_process import (FRAMES, HEAP, PAGE, PROGRAM, TMPFS_MAGIC, USER_STACK,
                                ToyWithProcess, build_options, build_program)
from support import harness

each_cpu = pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
OUTER_PAGE = USER_STACK + PAGE


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    harness.built("libbackstair-kernel.so")

    @functools.cache
    def build_for(arch):
        folder = tmp_path_factory.mktemp("toy")
        return Build(folder, arch, *build_options(folder, arch))
    return build_for


@pytest.fixture
def trace(tmp_path):
    """Task 1, with its user frames' functions and the warnings as two more keys."""
    def trace_in(toy, *options):
        (tmp_path / "dump").write_bytes(toy.elf())
        result = harness.backstair_json("stack", tmp_path / "dump", "--user", "--pid", 1, *options)
        (task,) = result["threads"]
        task["user"] = [frame.get("function") for frame in task["frames"] if frame.get("user")]
        task["warnings"] = [text for text in result["warnings"] if "registers" not in text]
        return task
    return trace_in


def outcome(task):
    return task["user"], task["stop"]


@each_cpu
@pytest.mark.parametrize("form", ["maple", "list"])
def test_a_trace_goes_on_with_the_file_from_the_page_cache(build, trace, arch, form):
    toy = ToyWithProcess(build(arch), form)
    task = trace(toy)
    assert outcome(task) == (FRAMES, "end_of_stack") and not task["warnings"]
    kernel, user = task["frames"][:-3], task["frames"][-3:]
    assert kernel[-1]["function"] == "entry_syscall" and not any("user" in f for f in kernel)
    assert [(int(f["pc"], 16), f["module"], f["guessed"]) for f in user] == [
        (pc, "/mnt/bin/program", False) for pc in toy.user_pcs]
    assert task["user_pc"] == user[0]["pc"]


def test_text_raw_and_folded_output(build, tmp_path):
    dump = tmp_path / "dump"
    dump.write_bytes(ToyWithProcess(build("x86_64")).elf())
    lines = harness.backstair("stack", dump, "--user", "--pid=1").stdout.splitlines()
    assert [line.split()[2].partition("+")[0] for line in lines[-5:]] == [
        "entry_syscall", "user", *FRAMES]
    assert "program+0x" in harness.backstair("stack", dump, "--user", "--pid=1", "--raw").stdout
    folded = harness.backstair("stack", dump, "--user", "--pid=1", "--folded").stdout
    assert folded.startswith("start;middle;inner;entry_syscall;")
    (task,) = harness.backstair_json("stack", dump, "--pid=1")["threads"]
    assert task["frames"][-1]["function"] == "entry_syscall"


@each_cpu
def test_a_page_that_is_swapped_filtered_or_hidden(build, trace, arch):
    def hide(entry):
        return entry - 1 if arch == "aarch64" else (~entry & (2**52 - PAGE)) | 0x100

    for change, expected in [(hide, (FRAMES, "end_of_stack")),
                             (lambda entry: 0x1234 << 12, (FRAMES[:2], "swapped_out")),
                             (lambda entry: entry + (1 << 30), (FRAMES[:2], "not_in_dump"))]:
        toy = ToyWithProcess(build(arch))
        toy.change_entry(OUTER_PAGE, change)
        task = trace(toy)
        assert outcome(task) == expected
        if expected[1] != "end_of_stack":
            assert int(task["stop_address"], 16) == OUTER_PAGE + 8
            word = "swapped" if expected[1] == "swapped_out" else "filtered"
            assert word in task["stop_detail"]


@pytest.mark.parametrize("how, stop", [("absent", "never_read"), ("dropped", "never_read"),
                                       ("being read", "never_read"), ("swapped", "swapped_out"),
                                       ("another file's", "not_in_dump")])
def test_tables_that_the_page_cache_lacks(build, trace, tmp_path, how, stop):
    toy = ToyWithProcess(build("x86_64"))
    if how == "being read":
        toy.set("page", toy.page_structs[toy.table_page], flags=1)
    elif how == "another file's":
        toy.set("page", toy.page_structs[toy.table_page], mapping=HEAP)
    else:
        toy.replace_in_cache(toy.table_page, 0 if how == "absent" else 0x1235)
    toy.set("super_block", toy.system, s_magic=TMPFS_MAGIC if how == "swapped" else 0xef53)
    task = trace(toy)
    assert outcome(task) == ([None], stop)
    assert (int(task["stop_address"], 16) - PROGRAM) // PAGE == toy.table_page
    assert "no file for /mnt/bin/program" in task["warnings"][0]
    (tmp_path / "mnt/bin").mkdir(parents=True)
    shutil.copy(build_program(toy.build), tmp_path / "mnt/bin")
    for options in (["--sysroot", tmp_path], ["--search", tmp_path / "mnt/bin"]):
        task = trace(toy, *options)
        assert outcome(task) == (FRAMES, "end_of_stack") and not task["warnings"]


def test_a_file_without_its_last_page_still_has_its_tables(build, trace):
    toy = ToyWithProcess(build("x86_64"))
    toy.replace_in_cache(len(toy.page_structs) - 1, 0)
    assert outcome(trace(toy)) == ([None, None, "start"], "end_of_stack")


def test_a_file_of_this_machine_is_not_taken_on_trust(build, trace):
    toy = ToyWithProcess(build("x86_64"))
    path = build_program(toy.build)
    toy.set("dentry", toy.dentry, name=toy.store(b"../.." + bytes(path) + b"\0"))
    assert outcome(trace(toy)) == (FRAMES, "end_of_stack")
    toy.replace_in_cache(0, 0)
    task = trace(toy)
    assert task["user"] == [None] and task["stop"] != "end_of_stack"


@pytest.mark.parametrize("damage, form, left", [
    ("wild leaf", "maple", 8), ("loop", "maple", 8), ("foreign area", "maple", 1),
    ("wild link", "list", 0), ("cycle", "list", 0)])
def test_broken_mappings_give_what_can_be_read(build, trace, damage, form, left):
    toy = ToyWithProcess(build("x86_64"), form)
    first, middle = toy.areas[0][1], toy.areas[1][1]
    if damage == "foreign area":
        toy.set("vm_area_struct", toy.areas[10][1], vm_mm=HEAP + 8)
    elif form == "maple":
        wild = toy.maple_root + (3 << 3) if damage == "loop" else 0xffffdead00000008
        toy.set("maple_arange_64", toy.maple_root, slot=[toy.maple_leaves[0] + 8, wild])
    else:
        toy.set("vm_area_struct", middle, vm_next=first if damage == "cycle" else 0xffffdead0000)
    task = trace(toy)
    assert outcome(task) == (FRAMES, "end_of_stack")
    (warning,) = task["warnings"]
    assert "mappings of task 1 are broken" in warning
    assert f"{len(toy.areas) - left} of {len(toy.areas)} were read" in warning


@pytest.mark.parametrize("change, stop, text", [
    ({"task_size": 1 << 32}, "no_registers", "32-bit"),
    ({"pgd": 0}, "not_in_dump", "page tables")])
def test_a_process_that_cannot_be_read_says_why(build, trace, change, stop, text):
    toy = ToyWithProcess(build("x86_64"))
    toy.set("mm_struct", toy.mm, **change)
    task = trace(toy)
    assert outcome(task) == ([], stop) and text in task["warnings"][0]


def test_an_exec_is_no_cause_for_a_warning(build, trace):
    toy = ToyWithProcess(build("x86_64"))
    toy.set("mm_struct", toy.mm, end_code=0)
    task = trace(toy)
    assert outcome(task) == ([], "no_registers") and not task["warnings"]
    assert "exec" in task["stop_detail"]


def test_a_new_task_that_is_on_a_cpu(build, trace, tmp_path):
    """ORC ends its stack in ret_from_fork."""
    built = build("x86_64")
    toy, sp = ToyWithProcess(built), stack(1) + STACK_SIZE - 184
    toy.add_orc({"leaf": struct.pack("<2h2B", 8, 0, 5, 2),
                 "ret_from_fork": struct.pack("<2h2B", 0, 0, 0, 1)})
    toy.info["OSRELEASE"] = "6.4.0"
    toy.write(built.at["init_uts_ns"] + 4 + 2 * 65, b"6.4.0\0")
    toy.write(built.at["runqueues"], words(toy.task(1)))
    toy.write(sp, words(built.after_call["ret_from_fork"]))
    (tmp_path / "registers").write_text(f"RIP={built.at['leaf']:x} RSP={sp:x}")
    task = trace(toy.add_kallsyms(), "--registers", tmp_path / "registers")
    assert task["state"] == "running" and outcome(task) == (FRAMES, "end_of_stack")


def test_paths_stay_text_and_end(build, trace):
    toy = ToyWithProcess(build("x86_64"))
    toy.set("dentry", toy.dentry, name=toy.store(b"\033[31m\xff\0"), pprev=0)
    assert trace(toy)["frames"][-1]["module"] == "/mnt/bin/\033[31m\\xff"
    toy.set("dentry", toy.dentry, d_parent=toy.folder(b"round", toy.dentry))
    assert outcome(trace(toy)) == (FRAMES, "end_of_stack")


def test_choosing_the_process_for_other_commands(build, tmp_path):
    dump = tmp_path / "dump"
    dump.write_bytes(ToyWithProcess(build("x86_64")).elf())
    for command, key in [("regions", "regions"), ("stackmap", "records")]:
        result = harness.backstair_json(command, dump, "--pid", 1)
        assert (result["target"]["kind"], result[key]) == ("process", [])
        assert "choose one with --pid" in harness.backstair(command, dump).stderr
        assert "--pid" not in harness.backstair(command, dump, "--pid", 1).stderr
        assert "no user mode" in harness.backstair(command, dump, "--pid", 2, status=1).stderr
        assert "no task has" in harness.backstair(command, dump, "--pid", 99, status=1).stderr
        assert "for kernel dumps" in harness.backstair(command, 1, "--pid", 1, status=2).stderr


def test_advice_names_only_flags_that_the_command_takes(build, tmp_path):
    built, dump = build("x86_64"), tmp_path / "dump"
    dump.write_bytes(Toy(built).elf())
    message = harness.backstair("regions", dump, "--pid", 1, status=1).stderr
    assert message.endswith("give the kernel's vmlinux file (--exe)\n")
    harness.backstair("regions", dump, "--exe", built.vmlinux)
    dump.write_bytes(ToyWithProcess(built).raw())
    assert "registers (--registers)" in harness.backstair("stack", dump).stderr
    assert "registers\n" in harness.backstair("regions", dump, "--pid", 1).stderr


def test_from_c(build, tmp_path):
    toy = ToyWithProcess(build("aarch64"))
    (tmp_path / "dump").write_bytes(toy.elf())
    done = harness.run(harness.built("kernel_user_probe"), tmp_path / "dump", input="\n")
    line = f"1 end_of_stack {' '.join(f'{pc:x}' for pc in toy.user_pcs)}\nready\n"
    assert done.stdout == 2 * line


def test_random_damage_is_survived(build, tmp_path):
    toy = ToyWithProcess(build("x86_64"))
    whole, chance = bytes(toy.ram), random.Random(19)
    for _ in range(25):
        toy.ram[:] = whole
        for _ in range(12):
            toy.write(chance.randrange(HEAP, toy.heap), chance.randbytes(1))
        (tmp_path / "dump").write_bytes(toy.elf())
        done = harness.backstair("stack", tmp_path / "dump", "--user", "--json")
        assert len(json.loads(done.stdout)["threads"]) == 6
