"""Made-up kernels (toy.py), whose stacks are known because the test wrote them."""

import ctypes
import functools
import gzip
import json
import lzma
import os
import random
import shutil
import struct

import pytest

from kernel.guests import is_whole
from kernel.toy import (KERNEL_ID, LINKED_AT, MODULE_ID, MODULE_TEXT, SOURCE, STACK_SIZE,
                        TRAMPOLINE, USER_PC, USER_SP, Build, Toy, build_id_note, flatten, stack,
                        words, x86_64_cpu_note)
from support import harness

ASLEEP = ["schedule", "wait_here"]
EXPECTED = {1: [*ASLEEP, "do_syscall", "entry_syscall"],
            2: [*ASLEEP, "ret_from_fork"],
            3: [*ASLEEP, "handler", "entry_irq", "leaf", "do_syscall", "entry_syscall"],
            4: [*ASLEEP, "module_wait", "entry_syscall"],
            5: [*ASLEEP, "handler", "do_syscall", "entry_syscall"]}
each_cpu = pytest.mark.parametrize("arch", ["x86_64", "aarch64"])


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    harness.built("libbackstair-kernel.so")
    return functools.cache(lambda *choices: Build(tmp_path_factory.mktemp("toy"), *choices))


@pytest.fixture
def run(tmp_path):
    def run_on(content, *options, status=0):
        (tmp_path / "dump").write_bytes(content)
        return harness.backstair("stack", tmp_path / "dump", "--json", "--no-guess", *options,
                                 status=status)
    return run_on


def complete(*arguments, **options):
    return Toy(*arguments, **options).add_btf().add_kallsyms()


def tasks_of(done):
    return {task["id"]: task for task in json.loads(done.stdout)["threads"]}


def names(task):
    return [frame.get("function") for frame in task["frames"] if not frame["inlined"]]


def check(done, pids=tuple(EXPECTED)):
    tasks = tasks_of(done)
    for pid in pids:
        task = tasks[pid]
        assert (names(task), task["stop"]) == (EXPECTED[pid], "end_of_stack")
        assert not task["frames"][-1]["guessed"]
        assert (task.get("user_pc"), task.get("user_sp")) == (
            (None, None) if pid == 2 else (hex(USER_PC), hex(USER_SP)))
    return tasks


def line_of(name, comment):
    lines = (SOURCE / name).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if comment in line)


@each_cpu
def test_frame_pointer_kernels_in_every_format(build, run, arch):
    toy = complete(build(arch))
    for content in (toy.raw(), toy.elf(), toy.kdump(), flatten(toy.kdump()), flatten(toy.elf())):
        tasks = check(run(content))
        assert [task["state"] for task in tasks.values()] == [
            "running", "sleeping", "idle", "blocked", "blocked", "sleeping"]


@pytest.mark.parametrize("page_size, bits", [(4096, 39), (4096, 52), (16384, 47), (16384, 48),
                                             (65536, 42), (65536, 48), (65536, 52)])
def test_arm64_page_sizes(build, run, page_size, bits):
    toy = complete(build("aarch64"), page_size, bits)
    check(run(toy.raw()))
    check(run(toy.kdump()))


@pytest.mark.parametrize("form", ["absolute", "absolute_per_cpu", "from_base", "from_place"])
def test_each_form_of_kallsyms(build, run, form):
    check(run(Toy(build("x86_64")).add_btf().add_kallsyms(form).elf()))


@pytest.mark.parametrize("form, addresses_first, marker", [
    ("absolute", True, "Q"), ("absolute_per_cpu", True, "Q"), ("absolute_per_cpu", True, "I"),
    ("from_base", True, "I"), ("absolute_per_cpu", False, "I"), ("from_place", False, "I")])
def test_kallsyms_is_found_by_its_shape(build, run, form, addresses_first, marker):
    toy = Toy(build("x86_64")).add_btf()
    toy.symbols += [(toy.build.at["_end"], "d", f"more_{i}") for i in range(600)]
    toy.add_kallsyms(form, False, addresses_first, marker)
    # What comes first to a search from above: mere digits, and another kernel's table.
    toy.place(b"".join(b"%d\0" % digit for digit in range(10)))
    toy.symbols = [(address + 64, kind, name) for address, kind, name in toy.symbols[:30]]
    check(run(toy.add_kallsyms("absolute", False).elf()))


def test_zstd_and_snappy_pages(build, run):
    def zstd(page):
        packed, size = ctypes.create_string_buffer(8192), ctypes.c_size_t
        length = ctypes.CDLL("libzstd.so.1").ZSTD_compress(packed, size(8192), page, size(4096), 1)
        return packed.raw[:length]

    def snappy(page):
        packed, length = ctypes.create_string_buffer(8192), ctypes.c_size_t(8192)
        ctypes.CDLL("libsnappy.so.1").snappy_compress(page, ctypes.c_size_t(4096), packed,
                                                      ctypes.byref(length))
        return packed.raw[:length.value]

    for flag, compress in ((0x20, zstd), (4, snappy), (0, bytes)):
        check(run(complete(build("x86_64")).kdump(flag, compress)))


@each_cpu
def test_vmlinux_stands_in_for_kallsyms_and_btf(build, run, arch):
    built = build(arch)
    for toy, lack in ((Toy(built), "symbols"), (Toy(built).add_kallsyms(), "types")):
        message = run(toy.elf(), status=1).stderr
        assert f"cannot read the {lack} of Linux 5.10.0-toy" in message
        assert message.endswith("give the kernel's vmlinux file (--vmlinux)\n")
        check(run(toy.elf(), "--vmlinux", built.vmlinux))


@each_cpu
def test_search_adds_lines_and_inlines(build, run, arch):
    built = build(arch)
    frames = check(run(complete(built).raw(), "--search", built.folder))[4]["frames"]
    assert (frames[1]["function"], frames[1]["inlined"], frames[1]["line"]) == (
        "wait_inline", True, line_of("kernel.c", "the innermost line"))
    assert (frames[3]["module"], frames[3]["line"]) == (
        "toy_driver", line_of("module.c", "the module's line"))


def test_debug_files_are_found_by_build_id(build, run, tmp_path):
    built = build("x86_64")
    for source, build_id in ((built.vmlinux, KERNEL_ID), (built.module, MODULE_ID)):
        folder = tmp_path / "store/.build-id" / build_id[:2]
        folder.mkdir(parents=True)
        shutil.copy(source, folder / f"{build_id[2:]}.debug")
    toy = Toy(built)
    toy.info["BUILD-ID"] = KERNEL_ID
    frames = check(run(toy.elf(), "--search", tmp_path / "store"))[4]["frames"]
    assert frames[3]["line"] == line_of("module.c", "the module's line")
    toy.info["BUILD-ID"] = "33" * 20
    assert "(--vmlinux)" in run(toy.elf(), "--search", tmp_path / "store", status=1).stderr


@pytest.mark.parametrize("suffix", ["xz", "gz", "zst"])
def test_search_reads_compressed_modules(build, run, tmp_path, suffix):
    built = build("x86_64")
    packed = tmp_path / f"modules/toy-driver.ko.{suffix}"
    packed.parent.mkdir()
    if suffix == "zst":
        harness.run(harness.tool("zstd"), built.module, "-o", packed)
    else:
        packed.write_bytes((lzma if suffix == "xz" else gzip).compress(built.module.read_bytes()))
    dump = complete(built).elf()
    frame = check(run(dump, "--search", packed.parent))[4]["frames"][2]
    assert frame["line"] == line_of("module.c", "the module's line")
    os.truncate(packed, packed.stat().st_size // 2)
    done = run(dump, "--search", packed.parent)
    assert "line" not in check(done)[4]["frames"][2] and f"{packed} is not used" in done.stderr


@pytest.mark.parametrize("place", ["vmlinux", f".build-id/{KERNEL_ID[:2]}/{KERNEL_ID[2:]}.debug"])
def test_search_prefers_a_vmlinux_with_dwarf(build, run, tmp_path, place):
    built = build("x86_64")
    bare, full = tmp_path / "bare", tmp_path / "full"
    bare.mkdir()
    (full / place).parent.mkdir(parents=True)
    built.tool("objcopy", "--strip-debug", built.vmlinux, bare / "vmlinux")
    shutil.copy(built.vmlinux, full / place)
    toy = Toy(built)
    toy.info["BUILD-ID"] = KERNEL_ID
    done = run(toy.add_btf().add_kallsyms().elf(), "--search", bare)
    assert "line" not in check(done)[1]["frames"][0] and "vmlinux has no DWARF" in done.stderr
    for first, second in ((bare, full), (full, bare)):
        done = run(toy.elf(), "--search", first, "--search", second)
        assert "line" in check(done)[1]["frames"][0] and "DWARF" not in done.stderr


def test_a_module_that_embeds_another_program(build, run):
    built = build("x86_64")
    toy = complete(built)
    toy.write(MODULE_TEXT + 0x1000, build_id_note("55" * 20) + build_id_note(MODULE_ID))
    done = run(toy.elf(), "--search", built.folder)
    assert check(done)[4]["frames"][3]["line"] == line_of("module.c", "the module's line")
    assert "toy_driver" not in done.stderr


def test_advice_stays_last_for_a_dump_that_is_cut(build, run):
    message = run(Toy(build("x86_64")).elf()[:-1], status=1).stderr
    assert "cut short" in message and message.endswith("vmlinux file (--vmlinux)\n")


def test_a_dump_that_has_only_a_descriptor(build, tmp_path):
    with open(tmp_path / "gone", "w+b", buffering=0) as file:
        os.unlink(file.name)
        file.write(complete(build("x86_64")).kdump())
        check(harness.backstair("stack", f"/proc/{os.getpid()}/fd/{file.fileno()}", "--json"))


def test_debug_files_of_another_build_are_not_used(build, run, tmp_path):
    built = build("x86_64")
    other = tmp_path / "other"
    other.mkdir()
    built.link(other / "vmlinux", LINKED_AT, "33" * 20)
    built.tool("ld", "-r", "--build-id=0x" + "44" * 20, "module.o", "-o", other / "toy_driver.ko")
    os.mkfifo(other / "vmlinux-fifo")
    dump = complete(built).elf()
    assert "build IDs differ" in run(dump, "--vmlinux", other / "vmlinux", status=1).stderr
    assert "not a 64-bit ELF" in run(dump, "--vmlinux", SOURCE / "kernel.c", status=1).stderr
    done = run(dump, "--search", other)
    assert "build IDs differ" in done.stderr
    assert "toy_driver.ko is not the debug file of toy_driver (its build ID differs)" in done.stderr
    assert not any("line" in frame for frame in check(done)[4]["frames"])


def test_x86_64_is_right_at_each_edge_of_a_frame(build, run, tmp_path):
    built = build("x86_64")
    toy = complete(built)
    start, record = built.at["wait_here"], toy.idle_record
    image = (built.folder / "image").read_bytes()
    ret = start + image[start - built.at["_stext"]:].index(b"\x5d\xc3") + 1
    outer = record + 16
    for pc, sp, fp in ((start, record + 8, outer), (start + 1, record, outer),
                       (start + 4, record, record), (ret - 1, record, record),
                       (ret, record + 8, outer), (0, record + 8, outer)):
        (tmp_path / "registers").write_text(f"RBP={fp:x} RSP={sp:x}\nRIP={pc:x}")
        idle = tasks_of(run(toy.elf(), "--registers", tmp_path / "registers"))[0]
        assert (names(idle)[1:], idle["stop"]) == (["do_syscall", "ret_from_fork"], "end_of_stack")
        assert not idle["frames"][-1]["guessed"]


@each_cpu
def test_a_cpu_in_user_mode(build, run, tmp_path, arch):
    prefix = "R" if arch == "x86_64" else ""
    dump, registers = complete(build(arch)).elf(), tmp_path / "registers"
    registers.write_text(f"CPU#0\n{'RIP' if prefix else 'PC'}=401000 {prefix}SP=7000")
    task = tasks_of(run(dump, "--registers", registers))[0]
    assert task["stop"] == "end_of_stack"
    assert (task["user_pc"], task["user_sp"]) == ("0x401000", "0x7000")
    registers.write_text("nothing of use")
    assert "info registers -a" in run(dump, "--registers", registers, status=1).stderr


def test_registers_from_another_moment_are_doubted(build, run, tmp_path):
    built = build("x86_64")
    dump, pc = complete(built).elf(), built.at["leaf"]
    for rip, rsp, is_doubted in [(pc, stack(0) + 0x3000, False),
                                 (pc, stack(9), False),  # as on an interrupt stack
                                 (pc, stack(1) + 0x3000, True),  # a sleeping task's stack
                                 (pc + (1 << 24), stack(9), True),  # another boot's KASLR
                                 (USER_PC, USER_SP, True)]:  # the idle task has no user mode
        (tmp_path / "registers").write_text(f"RSP={rsp:x} RIP={rip:x}")
        done = run(dump, "--registers", tmp_path / "registers")
        assert ("CPU 0 do not fit the dump" in done.stderr) == is_doubted


@each_cpu
@pytest.mark.parametrize("is_marked_as_user", [False, True])
def test_a_task_that_has_never_been_in_user_mode(build, run, arch, is_marked_as_user):
    """As pid 1 is before it starts init, and a worker of io_uring."""
    toy = complete(build(arch))
    size, pc = (336, 32 * 8) if toy.is_arm else (168, 16 * 8)
    regs = stack(1) + STACK_SIZE - size
    toy.write(regs, bytes(size))
    toy.write(regs + pc + 8, words((0 if toy.is_arm else 0x33) if is_marked_as_user else 4))
    task = tasks_of(run(toy.elf()))[1]
    assert (names(task), task["stop"]) == (EXPECTED[1], "end_of_stack") and "user_pc" not in task


@pytest.mark.parametrize("key, value", [("KERNELPACMASK", "0x007f000000000000"),
                                        ("TCR_EL1_T1SZ", "0x10")])
def test_arm64_signatures_begin_where_the_cpu_says(build, run, key, value):
    """A kernel for 52 bits on a CPU with 48."""
    toy = complete(build("aarch64"), 65536, 52)
    signed = toy.build.after_call["do_syscall"] & ~(0x25 << 48)
    toy.switch_out(1, toy.enter(1, "entry_syscall", signed))
    assert names(tasks_of(run(toy.elf()))[1]) != EXPECTED[1]
    toy.info[f"NUMBER({key})"] = value
    check(run(toy.elf()))


def test_arm64_pointers_may_have_tags(build, run):
    toy = complete(build("aarch64"))
    at, chance = toy.build.at, random.Random(1)
    first, last = (toy.pages[address & ~4095] + address % 4096
                   for address in (at["all_tasks"], at["spare"]))
    first = min(first, toy.pages[at["_etext"] & ~4095] + at["_etext"] % 4096 + 7 & ~7)
    tagged = 0
    for place in range(first, last, 8):
        (word,) = struct.unpack_from("<Q", toy.ram, place)
        if at["_etext"] <= word < at["spare"] or word in map(stack, range(6)):
            toy.ram[place + 7] = chance.choice([0, 0x5a, 0xf3])
            tagged += 1
    done = run(toy.elf())
    assert tagged > 25 and sorted(check(done)) == [0, *EXPECTED] and "list" not in done.stderr


@pytest.mark.parametrize("answering", [(0, 2, 4), (2, 4), (0, 4)])
def test_notes_go_to_the_cpus_that_are_up(build, run, answering):
    """Of five CPUs, 1 and 3 never came up, and a panic has taken 2 offline."""
    toy = Toy(build("x86_64"))
    at = toy.build.at
    pids = {0: 0, 1: 5, 2: 1, 3: 4, 4: 3}
    queues = [toy.place(words(*[toy.task(pid)] * 2, cpu % 2 == 0))
              for cpu, pid in pids.items()]
    toy.add_variable("__per_cpu_offset", words(*(queue - at["runqueues"] for queue in queues)))
    toy.add_variable("nr_cpu_ids", words(5))
    toy.add_variable("__cpu_online_mask", words(0b10001))
    notes = b"".join(x86_64_cpu_note(pids[cpu], at["leaf"] + cpu, stack(9)) for cpu in answering)
    tasks = tasks_of(run(toy.add_btf().add_kallsyms().elf(more_notes=notes)))
    assert sorted(tasks) == [0, 1, 2, 3]
    for cpu in (0, 2, 4):
        task = tasks[pids[cpu]]
        assert (task["state"], task["cpu"]) == ("running", cpu)
        assert [frame["pc"] for frame in task["frames"][:1]] == (
            [hex(at["leaf"] + cpu)] if cpu in answering else [])


def test_options_that_leave_nothing_are_named(build, run):
    toy = complete(build("x86_64"))
    done = run(toy.elf(), "--pid", "99")
    assert not tasks_of(done) and "none of the 6 tasks passes" in done.stderr
    message = run(toy.raw(), "--low-ram", "1", status=1).stderr
    assert "the size given is wrong, so give the size of low RAM (--low-ram)" in message


def test_arm64_at_an_exception_vector_has_no_caller(build, run, tmp_path):
    built = build("aarch64")
    (tmp_path / "registers").write_text(
        f"PC={built.at['entry_irq']:x} X29={USER_SP:x} X30={USER_PC:x} SP={stack(0) + 0x4000:x}")
    task = tasks_of(run(complete(built).elf(), "--registers", tmp_path / "registers"))[0]
    assert (names(task), task["stop"]) == (["entry_irq"], "end_of_stack")


# A frame record, as each layout says it. 6.3's signal bit, which 4.14 would take for the end bit,
# is tested in test_orc.c.
OLD, NEW, RENUMBERED = (struct.pack("<2h2B", 16, -16, *bits)
                        for bits in ((0x14, 0), (0x14, 2), (0x84, 2)))


@pytest.mark.parametrize("release, bits, header, entry", [
    ("4.14.0", None, None, OLD), ("6.2.9", None, None, OLD), ("6.3.1", None, None, OLD),
    ("6.4.0", None, None, NEW),
    ("5.14.0-backport", "type:3,signal:1", None, NEW),
    ("6.5.0-odd", "type:2,end:1", None, OLD),
    ("6.5.0-odd", "type:3,signal:1", "db84aed4103b31dd51e017f8f79783ca985c2c51", OLD),
    ("5.14.0-backport", None, "fe5d32bf581bd63b2ca9a5c65ba5a625eab3fe24", NEW),
    ("6.12.0-backport", "type:3,signal:1", "137c36ad7627c4dd55932176bb0ecdbd5041fc82", RENUMBERED)],
    ids=lambda value: value.hex() if isinstance(value, bytes) else None)
def test_the_orc_layout_goes_by_header_then_types_then_release(build, run, release, bits, header,
                                                               entry):
    toy = Toy(build("x86_64", *([f"-DTOY_ORC_BITS={bits}"] if bits else [])), release=release)
    toy.add_orc({"leaf": entry, "ret_from_fork": bytes(6)})
    if header:
        toy.add_section("orc_header", bytes.fromhex(header))
    tasks = check(run(toy.add_btf().add_kallsyms().elf()), pids=(1, 2, 5))
    assert [frame["method"] for frame in tasks[1]["frames"]] == ["context", "orc", "orc", "orc"]


def test_an_ftrace_trampoline_borrows_its_originals_orc(build, run):
    built = build("x86_64")
    toy = Toy(built)
    toy.add_orc({"leaf": bytes(6), "schedule": OLD, "return_to_handler": bytes(6),
                 "ftrace_caller": OLD, "ret_from_fork": bytes(6)})
    copy = TRAMPOLINE + built.after_call["ftrace_caller"] - built.at["ftrace_caller"]
    toy.switch_out(1, toy.enter(1, "entry_syscall", copy))
    task = tasks_of(run(toy.add_btf().add_kallsyms().elf()))[1]
    assert (names(task), task["stop"]) == ([*ASLEEP, "ftrace_trampoline", "entry_syscall"],
                                           "end_of_stack")


def running_at(run, tmp_path, toy, pc, sp):
    (tmp_path / "registers").write_text(f"RIP={pc:x} RSP={sp:x} RBP={toy.idle_record:x}")
    return tasks_of(run(toy.add_btf().add_kallsyms().elf(), "--registers",
                        tmp_path / "registers"))[0]


@pytest.mark.parametrize("offset, pushed", [(0, []), (6, [0x1919])])
def test_a_thunk_that_orc_leaves_undefined(build, run, tmp_path, offset, pushed):
    built = build("x86_64", "-include", SOURCE / "shapes.h")
    toy, sp = Toy(built), stack(0) + STACK_SIZE - 1024
    toy.add_orc({"apart": bytes(6), "leaf": OLD, "ret_from_fork": bytes(6)})
    toy.write(sp, words(*pushed, built.after_call["handler"]))
    task = running_at(run, tmp_path, toy, built.at["__x86_indirect_thunk_rax"] + offset, sp)
    assert is_whole(task) and names(task) == ["__x86_indirect_thunk_rax", "handler", "do_syscall",
                                              "ret_from_fork"]


def test_registers_that_entry_code_has_pushed_behind_orcs_back(build, run, tmp_path):
    """As in sync_regs, whose caller's entry says that an iret frame lies one word up."""
    built = build("x86_64")
    toy, registers = Toy(built), stack(9) + 4096 - 168
    toy.add_orc({"leaf": struct.pack("<2h2B", 8, 0, 5, 0),
                 "entry_irq": struct.pack("<2h2B", 8, 0, 5, 2)})
    toy.pt_regs(registers, USER_PC, USER_SP)
    toy.write(registers - 8, words(built.after_call["entry_irq"], 15, 14, 16, 12, 11))
    task = running_at(run, tmp_path, toy, built.at["leaf"], registers - 8)
    assert is_whole(task) and names(task) == ["leaf", "entry_irq"]
    assert (task["user_pc"], task["user_sp"]) == (hex(USER_PC), hex(USER_SP))


def test_orcs_old_end_bit_does_not_make_a_trace_whole(build, run):
    toy = Toy(build("x86_64"))
    toy.add_orc({"leaf": OLD, "do_syscall": struct.pack("<2h2B", 0, 0, 0, 4)})
    task = tasks_of(run(toy.add_btf().add_kallsyms().elf()))[1]
    assert (names(task), task["stop"]) == ([*ASLEEP, "do_syscall"], "no_unwind_table")


@pytest.mark.parametrize("damage, problem", [("loop", "loops"), ("wild", "unmapped"),
                                             ("stray", "is broken")])
def test_a_damaged_task_list_is_followed_from_both_ends(build, run, damage, problem):
    built = build("x86_64")
    toy = complete(built)
    target = {"loop": toy.task(1), "wild": 0xdead000000000100, "stray": stack(1) + 0x3000}[damage]
    toy.write(toy.task(2), words(target))
    done = run(toy.elf())
    assert sorted(check(done)) == [0, *EXPECTED]
    assert "the list of tasks" in done.stderr and problem in done.stderr


def test_a_looping_module_list(build, run):
    built = build("x86_64")
    toy = complete(built)
    toy.write(built.at["toy_module"], words(built.at["toy_module"]))
    done = run(toy.elf())
    check(done)
    assert "the list of modules loops" in done.stderr


@each_cpu
def test_each_spoilt_stack_has_its_reason(build, run, arch):
    built = build(arch)
    toy = complete(built, 4096)
    record = toy.enter(1, "entry_syscall", "do_syscall")
    toy.write(record, words(record))
    toy.switch_out(2, stack(2) + 0x8000)
    toy.write(built.at["probe_instance"], bytes(24))
    toy.switch_out(4, stack(4) + 0x4000)
    toy.map(stack(4) + 0x4000, 1 << 30)
    tasks = check(run(toy.elf()), pids=(3,))
    assert [tasks[pid]["stop"] for pid in (1, 2, 4, 5)] == [
        "bad_stack", "unmapped_memory", "not_in_dump", "bad_stack"]
    assert names(tasks[5]) == ASLEEP


def test_of_two_whole_kernels_the_undamaged_one_is_shown(build, run):
    built = build("x86_64")
    for stale_home, live_home in ((2 << 20, 6 << 20), (6 << 20, 2 << 20)):
        stale = complete(built, release="5.9.0-stale", home=stale_home)
        stale.write(built.at["modules"], words(8))
        low, high = sorted([stale.raw(), complete(built, home=live_home).raw()], key=len)
        done = run(low + high[len(low):])
        check(done)
        assert "2 kernels; showing Linux 5.10.0-toy" in done.stderr


def test_an_image_above_the_pci_hole(build, run):
    toy = complete(build("x86_64"))
    low = 1 << 20
    # Move every table entry, and the image, as if RAM from `low` on lay at 4 GiB.
    shift = (1 << 32) - low
    for at in range(toy.root, toy.free, 8):
        (entry,) = struct.unpack_from("<Q", toy.ram, at)
        if entry & 0xfff == 3 and low <= entry < len(toy.ram):
            struct.pack_into("<Q", toy.ram, at, entry + shift)
    toy.info["NUMBER(phys_base)"] += shift
    check(run(toy.raw()))


def test_what_cannot_be_used_says_why(build, run):
    toy = complete(build("x86_64"))
    split = bytearray(toy.kdump())
    split[4096 + 12] = 1
    stale = complete(build("x86_64"))
    stale.info["OSRELEASE"] = "5.9.0"
    foreign = complete(build("x86_64"))
    foreign.info["NUMBER(va_kernel_pa_offset)"] = foreign.info.pop("NUMBER(phys_base)")
    for content, message in [(random.Random(1).randbytes(2 << 20), "or kernel dump"),
                             (toy.elf(machine=243), "RISC-V"),
                             (toy.kdump(machine="ppc64le"), "ppc64le"),
                             (foreign.raw(), "RISC-V"),
                             (split, "--reassemble"),
                             (stale.elf(), "is not in the dump"),
                             (toy.kdump()[:5000], "ends within"),
                             (flatten(toy.kdump())[:5000], "cut short"),
                             (toy.elf()[:1 << 20], "cut short")]:
        assert message in run(content, status=1).stderr


def test_names_reach_the_terminal_as_text(build, run, tmp_path):
    assert tasks_of(run(complete(build("x86_64")).elf()))[5]["name"] == "hooked\033[31m"
    text = harness.backstair("stack", tmp_path / "dump").stdout
    assert "hooked" in text and "\033" not in text


@each_cpu
def test_mutated_dumps_never_crash(build, run, arch):
    toy = complete(build(arch))
    chance = random.Random(arch)
    packed = toy.kdump()
    opened = 0
    # Uncompressed pages let a change reach the page tables, kallsyms, BTF and the lists.
    for content, rounds, changes in ((toy.kdump(0, bytes), 100, 2), (packed, 15, 2),
                                     (flatten(packed), 15, 2)):
        used = [at for at, byte in enumerate(content) if byte and at >= 16]
        for _ in range(rounds):
            mutated = bytearray(content)
            for at in chance.sample(used, changes):
                mutated[at] = chance.choice([0, 0xff, mutated[at] ^ 1 << chance.randrange(8)])
            done = run(mutated, status=None)
            assert done.returncode in (0, 1) and "Sanitizer" not in done.stderr, done.stderr
            opened += done.returncode == 0 and bool(tasks_of(done))
    assert opened > 20
