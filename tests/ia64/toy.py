"""A small kernel whose tasks have run into a module and blocked there, and its dumps."""

import struct
import zlib

from ia64.binutils import (PROGRAMS, PT_LOAD, PT_UNWIND, instructions, link, segments, symbols,
                           tool)
from ia64.machine import PT_REGS_SIZE, SWITCH_STACK_SIZE, Machine
from kernel.toy import pack_kdump, words
from support import harness
from support.cores import HEADER, PT_NOTE, SECTION, SEGMENT

GATE, IMAGE, MODULE = 0xa000000000000000, 0xa000000100000000, 0xa000000200400000
IDENTITY, MIB = 0xe000000000000000, 1 << 20
STACK_SIZE, INIT_TEXT = 0x4000, 0x1000
IN_MODULE = ["schedule", "driver_sleep", "driver_wait"]
EXPECTED = {
    "swapper": ["panic", "handle_interrupt", "leave_kernel", "idle", "_start"],
    "reader": [*IN_MODULE, "driver_read", "handle_system_call", "leave_kernel"],
    "insmod": [*IN_MODULE, "driver_init", "handle_system_call", "leave_kernel"],
    "worker": [*IN_MODULE, "driver_read", "handle_system_call", "ia64_ret_from_clone"],
    "newborn": ["ia64_ret_from_clone"]}
SCRIPT = """PHDRS { text PT_LOAD; unwind 0x70000001; }
SECTIONS { . = %#x; .text : { *(.text) } :text .notes : { *(.note.gnu.build-id) }
    .IA_64.unwind_info : { *(.IA_64.unwind_info) }
    .IA_64.unwind : { __start_unwind = .; *(.IA_64.unwind) __end_unwind = .; } :text :unwind
    .data : { *(.data) } :text _end = .;
    .percpu 0xffffffffffff0000 : { *(.percpu) } :NONE }"""


def link_at(path, text, address, *options):
    path.with_name("script").write_text(SCRIPT % address)
    return link(path, text, "-T", path.with_name("script"), *options)


class Guest:
    """Its physical memory is a dict of 4 KiB pages."""

    def __init__(self, folder, page_size=0x4000, levels=3, loaded_at=64 * MIB):
        harness.run(harness.tool("gcc"), "-gbtf", "-c", PROGRAMS / "types.c", cwd=folder)
        harness.run(harness.tool("objcopy"), "--dump-section", ".BTF=btf", "types.o", cwd=folder)
        self.folder, self.loaded_at = folder, loaded_at
        self.page_size, self.levels = page_size, levels
        source = f'PAGE_SIZE = {page_size}\n.include "kernel.s"\n'
        self.vmlinux = link_at(folder / "vmlinux", source, IMAGE, "--build-id")
        self.driver = link_at(folder / "driver", '.include "module.s"\n', MODULE)
        self.at = {**symbols(self.driver), **symbols(self.vmlinux)}
        self.pages, self.free = {}, 8 * MIB
        self.write(*segments(self.vmlinux, PT_LOAD)[0])
        self.physical(GATE)
        self.load_module()
        self.start_tasks(instructions(self.vmlinux, self.driver))

    def allocate(self, size):
        self.free += -(-size // self.page_size) * self.page_size
        address = self.free - -(-size // self.page_size) * self.page_size
        self.write(IDENTITY + address, bytes(self.free - address))
        return IDENTITY + address

    def physical(self, address):
        """Maps a page if there is none."""
        if address >= IDENTITY:
            return address - IDENTITY
        if IMAGE <= address < IMAGE + 64 * MIB:
            return address - IMAGE + self.loaded_at
        table, per_table = self.physical(self.at["swapper_pg_dir"]), self.page_size // 8
        for level in reversed(range(self.levels)):
            entry = table + (address - GATE) // self.page_size // per_table**level % per_table * 8
            [table] = struct.unpack_from("<Q", self.pages[entry // 4096], entry % 4096)
            if not table:
                table = self.allocate(1) - IDENTITY | (0 if level else 0x10000000000661)
                self.write(IDENTITY + entry, words(table))
        return table % 2**50 // self.page_size * self.page_size + address % self.page_size

    def write(self, address, data):
        while data:
            page, offset = divmod(self.physical(address), 4096)
            part, data = data[:4096 - offset], data[4096 - offset:]
            self.pages.setdefault(page, bytearray(4096))[offset:offset + len(part)] = part
            address += len(part)

    def place(self, data):
        address = self.allocate(len(data))
        self.write(address, data)
        return address

    def link_list(self, nodes):
        for index, node in enumerate(nodes):
            self.write(node, words(nodes[(index + 1) % len(nodes)], nodes[index - 1]))

    def load_module(self):
        """The kernel makes a module's offsets absolute, and lists its init text's table apart."""
        self.write(*segments(self.driver, PT_LOAD)[0])
        [(table, entries)] = segments(self.driver, PT_UNWIND)
        entries = [offset + MODULE for [offset] in struct.iter_unpack("<Q", entries)]
        self.write(table, words(*entries))
        self.init_table = self.place(words(0, 0, 0, 0, *entries[-3:-1], table + 72, 1))
        self.core_table = self.place(
            words(self.init_table, 0, 0, 0, entries[0], entries[-5], table, 3))
        self.write(self.at["image_table"], words(self.core_table))
        tool("strip", "--strip-unneeded", "-wKdriver_*", "-ostripped", self.driver, cwd=self.folder)
        data = (self.folder / "stripped").read_bytes()
        header = HEADER.unpack_from(data)
        sections = [SECTION.unpack_from(data, header[6] + SECTION.size * i)
                    for i in range(header[12])]
        [symtab] = [each for each in sections if each[1] == 2]
        table, names = (data[each[4]:each[4] + each[5]] for each in (symtab, sections[symtab[6]]))
        kallsyms = self.place(words(self.place(table), len(table) // 24, self.place(names)))
        module = self.place(words(0, 0) + b"driver".ljust(16, b"\0") + words(
            MODULE, INIT_TEXT, INIT_TEXT, MODULE + INIT_TEXT, 64, 64, kallsyms))
        self.link_list([self.at["modules"], module])

    def start_tasks(self, code):
        tasks, self.truth = [], {}
        for pid, name in enumerate(EXPECTED):
            stack = self.allocate(STACK_SIZE)
            top = stack + STACK_SIZE
            entry = {"swapper": "_start", "reader": "system_call", "insmod": "system_call"}
            if name not in entry:
                top -= PT_REGS_SIZE + 16
            machine = Machine(code, self.at, self.at[entry.get(name, "ia64_ret_from_clone")], top,
                              stack + 0x1c0)
            machine["r6"] = self.at["driver_init" if name == "insmod" else "driver_read"]
            machine["r7"] = self.at["schedule"]
            if name == "newborn":
                machine.registers.update(b0=machine["ip"], pfs=0, r12=top - SWITCH_STACK_SIZE)
                machine.shadow = [machine.frame()]
                machine.block()
            machine.run()
            self.truth[name] = [frame["ip"] for frame in machine.trace()[pid > 0:]]
            for extent in machine.memory.items():
                self.write(extent[0], words(extent[1]))
            tasks.append(stack if pid else self.at["init_task"])
            self.write(tasks[-1] + 16, words(pid, 2 * (pid > 0), stack)
                       + name.encode().ljust(16, b"\0") + words(machine["r12"]))
            if not pid:
                self.running = machine
        self.tasks = tasks
        self.link_list(tasks)

    def vmcoreinfo(self):
        return b"VMCOREINFO\0", 0, (
            f"OSRELEASE=6.1.0-toy\nPAGESIZE={self.page_size}\nOFFSET(uts_namespace.name)=0\n"
            + "".join(f"SYMBOL({name})={self.at[name]:x}\n"
                      for name in ("init_uts_ns", "swapper_pg_dir", "_stext"))
            + f"CONFIG_PGTABLE_{self.levels}=y\n").encode()

    def raw(self):
        with (self.folder / "raw").open("wb") as file:
            for number, page in self.pages.items():
                file.seek(number * 4096)
                file.write(page)
        return self.folder / "raw"

    def elf(self):
        notes = pack_notes(self.running.status_note(0), self.vmcoreinfo())
        start = HEADER.size + SEGMENT.size * (len(self.pages) + 1)
        (self.folder / "vmcore").write_bytes(b"".join([
            HEADER.pack(b"\177ELF\2\1\1", 4, 50, 1, 0, HEADER.size, 0, 0, HEADER.size, SEGMENT.size,
                        len(self.pages) + 1, 0, 0, 0),
            SEGMENT.pack(PT_NOTE, 0, start, 0, 0, len(notes), 0, 0),
            *(SEGMENT.pack(PT_LOAD, 7, start + len(notes) + 4096 * i, IDENTITY + 4096 * number,
                           4096 * number, 4096, 4096, 0) for i, number in enumerate(self.pages)),
            notes, *self.pages.values()]))
        return self.folder / "vmcore"

    def kdump(self):
        size, zlib_flag = self.page_size, 1
        notes = pack_notes(self.running.status_note(0), self.vmcoreinfo())
        per_block = size // 4096
        blocks = {block: zlib.compress(b"".join(self.pages.get(block * per_block + i, bytes(4096))
                                                for i in range(per_block)))
                  for block in sorted({number // per_block for number in self.pages})}
        (self.folder / "kdump").write_bytes(pack_kdump(blocks, size, zlib_flag, "ia64", notes))
        return self.folder / "kdump"

    def stack(self, dump, *options):
        """Each task by its name, and the warnings."""
        harness.built("libbackstair-kernel.so")
        document = harness.backstair_json("stack", dump, "--vmlinux", self.vmlinux, *options)
        assert (document["target"]["kind"], document["target"]["arch"]) == ("kernel", "ia64")
        return {each["name"]: each for each in document["threads"]}, document.get("warnings", [])

    def check(self, tasks, names=EXPECTED):
        for name in names:
            frames = tasks[name]["frames"]
            assert [frame.get("function") for frame in frames] == EXPECTED[name]
            assert [int(frame["pc"], 16) for frame in frames] == self.truth[name]
            assert tasks[name]["stop"] == "end_of_stack"
            assert not any(frame["guessed"] for frame in frames)


def pack_notes(*notes):
    return b"".join(struct.pack("<3I", len(name), len(body), kind) + name + bytes(-len(name) % 4)
                    + body + bytes(-len(body) % 4) for name, kind, body in notes)
