"""The toy kernel for each CPU, and in each format, less its pages of zeros."""

import struct

from elf_cores import PAGE, core, thread_note
from kit import add
from programs import named
from toys import (STACK_SIZE, Toy, add_itanium, add_mutex, add_new_log, build_toy, flatten, record,
                  stack)

FRAME_RECORD = struct.pack("<2h2B", 16, -16, 0x14, 0)


def sparse_elf(toy: Toy) -> bytes:
    """It has a segment for each page, and a note with the idle task's registers."""
    registers = thread_note(toy.build.arch, 0, 0, toy.build.at["leaf"], stack(0) + STACK_SIZE - 512,
                            toy.idle_record)
    pages = [(0, toy.base + at, PAGE, toy.ram[at:at + PAGE]) for at in range(0, toy.free, PAGE)]
    return core(toy.build.arch, toy.note() + registers,
                [page for page in pages if page[-1] != bytes(PAGE)])


def short_raw(toy: Toy) -> bytes:
    return bytes(toy.ram[:toy.free] + toy.note().ljust(PAGE, b"\0"))


def with_story(toy: Toy) -> Toy:
    """A deadlock, and a panic after an oops."""
    add_mutex(toy, 4, [1, 5])
    add_mutex(toy, 1, [4])
    fp = toy.enter(3, "entry_syscall", "do_syscall")
    mark = toy.pt_regs(fp - 512, toy.build.at["leaf"], fp, fp)
    toy.switch_out(3, toy.records(fp - 512, mark, "exc_page_fault", "die"))
    add_new_log(toy, [record("BUG: unable to handle page fault for address: 8"),
                      record("Oops: 0000 [#1]"), record(f"RSP: 0018:{fp:x}"),
                      record("---[ end Kernel panic - not syncing: oops ]---", 0)])
    toy.add_variable("tainted_mask", b"\x81")
    toy.add_variable("panic_cpu", bytes(4))
    return toy


for arch in ("x86_64", "aarch64"):
    build = build_toy(arch)
    toy = Toy(build, home=0).add_btf().add_kallsyms()
    add(f"{arch}-elf", sparse_elf(toy))
    add(f"{arch}-vmlinux", sparse_elf(Toy(build, home=0)),
        named("vmlinux", build.vmlinux.read_bytes()))
    text = f"CPU#0\nRIP={build.at['leaf']:x} PC={build.at['leaf']:x} RSP={stack(0):x} SP=8 X01=1"
    add(f"{arch}-raw", short_raw(toy), named("registers", text.encode()))
    if arch == "x86_64":
        add("story", sparse_elf(with_story(Toy(build, home=0)).add_btf().add_kallsyms()))
        add("kdump", toy.kdump())
        add("flattened-kdump", flatten(toy.kdump()))
        add("flattened-elf", flatten(sparse_elf(toy)))
        toy = Toy(build, home=0)
        toy.add_orc({"leaf": FRAME_RECORD, "ret_from_fork": bytes(6)})
        toy.add_section("orc_header", bytes.fromhex("db84aed4103b31dd51e017f8f79783ca985c2c51"))
        add("orc", sparse_elf(toy.add_btf().add_kallsyms()))
add_itanium()
