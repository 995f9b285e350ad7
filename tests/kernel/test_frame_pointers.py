"""x86-64 kernels with frame pointers. At every instruction, DWARF judges the step to the caller."""

import bisect
import collections
import re

import pytest

from kernel.guests import (check_log, check_sleeping_tasks, console_trace, dumps, is_whole, named,
                           spell_all, stacks)
from kernel.toy import SLIDE, SOURCE, STACK_SIZE, USER_PC, USER_SP, Build, Toy, stack, words
from support import harness

Verdicts = collections.namedtuple("Verdicts", "right guessed wrong")


def dwarf_rows(vmlinux):
    """(start, end, CFA) in order."""
    listing = harness.run(harness.tool("readelf"), "--debug-dump=frames-interp", vmlinux).stdout
    rows = []
    for start, end, table in re.findall(r"FDE .*pc=(\w+)\.\.(\w+)\n((?:.+\n)*)", listing):
        changes = re.findall(r"(?m)^([0-9a-f]{16}) (\S+)", table) or [(start, "rsp+8")]
        ends = [address for address, _ in changes[1:]] + [end]
        rows += [(int(a, 16), int(b, 16), cfa) for (a, cfa), b in zip(changes, ends)]
    return sorted(row for row in rows if row[0] < row[1])


def instructions(vmlinux):
    """(address, function), less padding and what the kernel writes over as it starts."""
    listing = harness.run(harness.tool("objdump"), "-d", "-j", ".text", "--no-show-raw-insn",
                          vmlinux, timeout=600).stdout
    function, previous = None, ""
    for name, address, text in re.findall(r"(?m)^\w+ <(.+)>:$|^(\w+):\t(.*)", listing):
        function = name or function
        # DWARF does not know what inline assembly pushes.
        if address and not re.search(r"nop|int3|xchg +%ax,%ax", text) and "pushf" not in previous:
            yield int(address, 16), function
        previous = text


def agrees(cfa, place, saved_rbp):
    base, offset = cfa[:3], int(cfa[3:])
    if place == f"{base}{offset - 8:+}":
        return saved_rbp == f"{base}{offset - 16:+}" or (saved_rbp == "same" and base == "rsp")
    # Near the end of a frame, the same words can be reached from the SP.
    return (cfa == "rbp+16" and place.startswith("rsp+")
            and saved_rbp == f"rsp+{int(place[3:]) - 8}")


def judge(vmlinux, dump, slide):
    rows, asked = dwarf_rows(vmlinux), []
    for address, function in instructions(vmlinux):
        start, end, cfa = rows[bisect.bisect(rows, (address + 1,)) - 1]
        if start <= address < end and cfa[:3] in ("rsp", "rbp"):
            asked.append((address, function, cfa))
    answers = harness.run(harness.built("kernel_rows_probe"), dump, timeout=600,
                          input="".join(f"{address + slide:x}\n" for address, _, _ in asked))
    verdicts = Verdicts([], [], [])
    for (address, function, cfa), answer in zip(asked, answers.stdout.splitlines(), strict=True):
        place, saved_rbp, certainty = answer.split()
        kind = verdicts.right if agrees(cfa, place, saved_rbp) else verdicts.wrong
        (verdicts.guessed if certainty == "guessed" else kind).append(
            f"{function} {address:x} {cfa}: {answer}")
    return verdicts


def test_each_shape_of_function(tmp_path):
    harness.built("libbackstair-kernel.so")
    built = Build(tmp_path, "x86_64", "-include", SOURCE / "shapes.h")
    (tmp_path / "dump").write_bytes(Toy(built).add_btf().add_kallsyms().elf())
    verdicts = judge(built.vmlinux, tmp_path / "dump", SLIDE)
    assert not verdicts.wrong and len(verdicts.right) > 100
    # Entry code keeps other rules, and no instruction follows a thunk's call.
    assert {line.split()[0] for line in verdicts.guessed} <= {"entry_syscall", "entry_irq",
                                                              "srso_return_thunk"}


def test_a_caller_that_has_no_frame_yet(tmp_path):
    harness.built("libbackstair-kernel.so")
    built = Build(tmp_path, "x86_64", "-include", SOURCE / "shapes.h")
    toy = Toy(built).add_btf().add_kallsyms()
    sp = stack(0) + STACK_SIZE - 1024
    toy.write(sp, words(built.at["traced"] + 5, built.after_call["handler"]))
    (tmp_path / "dump").write_bytes(toy.elf())
    (tmp_path / "registers").write_text(f"RIP={built.at['leaf']:x} RSP={sp:x} "
                                        f"RBP={toy.idle_record:x}")
    task = stacks(tmp_path / "dump", "--registers", tmp_path / "registers")["threads"][0]
    assert is_whole(task) and [frame["function"] for frame in task["frames"]] == [
        "leaf", "traced", "handler", "do_syscall", "ret_from_fork"]


@pytest.mark.parametrize("name, pushed, from_user, callers", [
    ("asm_exc_page_fault", [0x10], False, ["leaf", "handler", "do_syscall", "ret_from_fork"]),
    ("asm_sysvec_reboot", [], True, []), ("entry_SYSCALL_64", [0, 0], False, [])])
def test_the_first_instruction_of_entry_code(tmp_path, name, pushed, from_user, callers):
    harness.built("libbackstair-kernel.so")
    built = Build(tmp_path, "x86_64")
    toy, sp = Toy(built), stack(0) + STACK_SIZE - 1024
    toy.symbols = [(at, kind, name if old == "entry_irq" else old) for at, kind, old in toy.symbols]
    cpu_frame = ((USER_PC, 0x33, 0, USER_SP, 0x2b) if from_user
                 else (built.at["leaf"], 0x10, 0, sp + 64, 0x18))
    toy.write(sp, words(*pushed, *cpu_frame))
    toy.write(sp + 64, words(built.after_call["handler"]))
    (tmp_path / "dump").write_bytes(toy.add_btf().add_kallsyms().elf())
    (tmp_path / "registers").write_text(f"RIP={built.at['entry_irq']:x} RSP={sp:x} "
                                        f"RBP={toy.idle_record if callers else USER_SP:x}")
    task = stacks(tmp_path / "dump", "--registers", tmp_path / "registers")["threads"][0]
    assert is_whole(task) and [frame["function"] for frame in task["frames"]] == [name, *callers]
    assert task.get("user_pc") == (hex(USER_PC) if from_user else None)


@pytest.fixture
def real_kernel():
    """Built once. Remove the folder after a change to its configuration."""
    root = harness.CACHE / "kernels/frame-pointers-amd64"
    if not root.exists():
        for program in ("apt-get", "bc", "bison", "flex", "make", "pahole"):
            harness.tool(program)
        harness.run(harness.ROOT / "scripts/build-frame-pointer-kernel", root, timeout=7200)
    return root


may_build = pytest.mark.timeout(9000)


@pytest.mark.long
@may_build
def test_each_instruction_of_a_real_kernel(real_kernel):
    dump = dumps("frame-pointers") / "plain.elf"
    slide = int(stacks(dump)["target"]["kaslr_offset"], 16)
    verdicts = judge(real_kernel / "boot/vmlinux", dump, slide)
    assert not verdicts.wrong and len(verdicts.guessed) < len(verdicts.right) / 100


@pytest.mark.long
@may_build
def test_a_real_kernel_matches_its_own_stacks(real_kernel):
    folder = dumps("frame-pointers")
    result = stacks(folder / "plain.elf")
    check_sleeping_tasks(result, folder / "plain.json")
    assert not result["warnings"] and not any(
        frame["method"] == "orc" for task in result["threads"] for frame in task["frames"])
    check_log(folder / "plain.elf")
    task = stacks(folder / "panic.elf")["threads"][0]
    expected, _ = console_trace(folder)
    outer = expected[expected.index(next(f for f in expected if "sysrq_handle_crash" in f)):]
    theirs = set(outer)
    assert is_whole(task) and [frame for frame in spell_all(task) if frame in theirs] == outer


@pytest.mark.long
@may_build
def test_a_real_deadlock(real_kernel):
    result = stacks(dumps("frame-pointers") / "plain.elf")
    tasks = [named(result, f"deadlock-{i}") for i in range(3)]
    pids = [task["id"] for task in tasks]
    assert [task["deadlock"] for task in tasks] == [pids[i:] + pids[:i] for i in range(3)]
    assert [task["lock"]["kind"] for task in tasks] == ["mutex", "rwsem", "mutex"]
    assert result["target"]["taint"] == "O"
