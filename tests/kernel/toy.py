"""A small made-up kernel in RAM, for what Debian's kernels do not have: frame pointers on x86-64,
other page sizes and table layouts, no BTF or kallsyms, and damage at known places."""

import functools
import pathlib
import re
import struct
import zlib

from support import harness

SOURCE = pathlib.Path(__file__).parent / "toy_source"
LINKED_AT, SLIDE = 0xffffffff81000000, 0x5400000
MODULE_TEXT, TRAMPOLINE = 0xffffffffc0000000, 0xffffffffc0008000
STACK_SIZE, USER_PC, USER_SP = 0x4000, 0x401234, 0x7ffc0000
KERNEL_ID, MODULE_ID = "11" * 20, "22" * 20
PREFIXES = {"x86_64": "x86_64-linux-gnu-", "aarch64": "aarch64-linux-gnu-"}


def stack(index):
    return 0xffffffffc1000000 + index * 0x10000


def words(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def build_id_note(build_id):
    return struct.pack("<3I4s", 4, len(build_id) // 2, 3, b"GNU") + bytes.fromhex(build_id)


def x86_64_cpu_note(pid, pc, sp, fp=0):
    status = struct.pack("<32xI76x", pid) + words(0, 0, 0, 0, fp, *[0] * 11, pc, 0, 0, sp, *[0] * 8)
    return struct.pack("<3I8s", 5, len(status), 1, b"CORE") + status


class Build:
    """vmlinux as linked, the same as KASLR moved it, its BTF, and a module."""

    def __init__(self, folder, arch, *defines):
        self.folder, self.arch = folder, arch
        self.vmlinux, self.module = folder / "boot/vmlinux-toy", folder / "lib/toy-driver.ko"
        self.vmlinux.parent.mkdir()
        self.module.parent.mkdir()
        flags = ["-O1", "-fno-omit-frame-pointer", "-fno-pie", "-fno-toplevel-reorder", "-c",
                 "-fno-asynchronous-unwind-tables", "-fno-unwind-tables", *defines,
                 "-mcmodel=kernel" if arch == "x86_64" else "-DTOY_ARM64"]
        self.tool("gcc", *flags, "-g", SOURCE / "kernel.c", "-o", "kernel.o")
        self.tool("gcc", *flags, "-gbtf", SOURCE / "kernel.c", "-o", "btf.o")
        self.tool("gcc", *flags, "-g", SOURCE / "module.c", "-o", "module.o")
        self.tool("objcopy", "--dump-section", ".BTF=btf", "btf.o")
        self.tool("ld", "-r", f"--build-id=0x{MODULE_ID}", "module.o", "-o", self.module)
        self.link(self.vmlinux, LINKED_AT, KERNEL_ID)
        self.link("moved", LINKED_AT + SLIDE, KERNEL_ID)
        self.tool("objcopy", "-O", "binary", "moved", "image")
        self.symbols = [(int(address, 16), kind, name) for address, kind, name
                        in map(str.split, self.tool("nm", "-n", "moved").splitlines())]
        self.at = {name: address for address, _, name in self.symbols}
        self.after_call = self.returns("moved")
        self.after_call["module_wait"] = MODULE_TEXT + self.returns(self.module)["module_wait"]

    def tool(self, name, *arguments):
        return harness.run(harness.tool(PREFIXES[self.arch] + name), *arguments,
                           cwd=self.folder).stdout

    def link(self, output, address, build_id):
        (self.folder / "script").write_text(f"""SECTIONS {{ . = {address:#x};
            .text : {{ _stext = .; *(.text*) _etext = .; }} .notes : {{ *(.note.gnu.build-id) }}
            .data : {{ *(.rodata*) *(.data*) *(.bss*) }} _end = .;
            init_stack = spare; __end_init_task = spare + {STACK_SIZE};
            __entry_text_start = entry_syscall; __entry_text_end = _etext; }}""")
        self.tool("ld", "-T", "script", f"--build-id=0x{build_id}", "kernel.o", "-o", output)

    def returns(self, program):
        """The address after the first call in each function."""
        pattern = r"<(\w+)>:\n(?:.+\n)*?.*\t(?:call|bl)\s.*\n *(\w+):"
        listing = self.tool("objdump", "-d", "--no-show-raw-insn", program)
        return {name: int(address, 16) for name, address in re.findall(pattern, listing)}


class Toy:
    """RAM that holds a build. Change it, and then ask for one of the formats."""

    def __init__(self, build, page_size=4096, address_bits=48, release="5.10.0-toy", home=2 << 20):
        self.build, self.is_arm = build, build.arch == "aarch64"
        self.page_size, self.address_bits = page_size, address_bits
        self.base = 0x80000000 if self.is_arm else 0
        self.ram = bytearray(home + (2 << 20))
        self.offset = LINKED_AT + SLIDE - self.base - home
        self.pages, self.free = {}, home + (1 << 18)
        self.symbols, self.spare = list(build.symbols), build.at["spare"]
        image = (build.folder / "image").read_bytes()
        self.ram[home:home + len(image)] = image
        self.root = self.allocate()
        for address in range(build.at["_stext"], build.at["_end"], page_size):
            self.map(address, address - self.offset - self.base)
        self.write(build.at["init_uts_ns"] + 4 + 2 * 65, release.encode())
        self.write(MODULE_TEXT, bytes(0x1000) + build_id_note(MODULE_ID))
        self.info = {"OSRELEASE": release, "PAGESIZE": page_size, "KERNELOFFSET": f"{SLIDE:x}"}
        self.locate(_stext=build.at["_stext"], init_uts_ns=build.at["init_uts_ns"])
        root = self.root + self.base + self.offset
        if self.is_arm:
            self.locate(swapper_pg_dir=root)
            self.info |= {"NUMBER(kimage_voffset)": hex(self.offset),
                          "NUMBER(VA_BITS)": address_bits}
        else:
            self.locate(init_top_pgt=root)
            self.info["NUMBER(phys_base)"] = 0xffffffff80000000 - self.offset
        self.write_stacks()

    def locate(self, **symbols):
        self.info |= {f"SYMBOL({name})": f"{address:x}" for name, address in symbols.items()}

    def task(self, pid):
        at = self.build.at
        (second,) = struct.unpack_from("<Q", (self.build.folder / "image").read_bytes(),
                                       at["all_tasks"] - at["_stext"])
        return at["all_tasks"] + pid * (second - at["all_tasks"])

    def allocate(self):
        self.free += self.page_size
        return self.free - self.page_size

    def map(self, address, place):
        self.pages[address] = place
        page_bits = self.page_size.bit_length() - 1
        rest, table = address % (1 << self.address_bits), self.root
        for shift in reversed(range(page_bits, self.address_bits, page_bits - 3)):
            index, rest = divmod(rest, 1 << shift)
            (entry,) = struct.unpack_from("<Q", self.ram, table + 8 * index)
            if not entry:
                entry = self.base + (place if shift == page_bits else self.allocate()) + 3
                struct.pack_into("<Q", self.ram, table + 8 * index, entry)
            table = entry - 3 - self.base

    def write(self, address, content):
        for at, byte in enumerate(content, address):
            page = at - at % self.page_size
            if page not in self.pages:
                self.map(page, self.allocate())
            self.ram[self.pages[page] + at - page] = byte

    def place(self, content):
        """Puts a table into the kernel's image."""
        address = self.spare
        self.write(address, content)
        self.spare += len(content) + -len(content) % 8
        return address

    def add_section(self, name, content):
        start = self.place(content)
        self.symbols += [(start, "R", f"__start_{name}"),
                         (start + len(content), "R", f"__stop_{name}")]

    def add_btf(self):
        self.add_section("BTF", (self.build.folder / "btf").read_bytes())
        return self

    def add_variable(self, name, content):
        self.symbols.append((self.place(content), "D", name))
        return self.symbols[-1][0]

    def add_kallsyms(self, form="from_base", is_located=True, addresses_first=True, marker="I"):
        """Laid out as the kernel does it. Linux 6.4 moved the addresses to the end."""
        long_name = [(self.build.at["_end"], "d", "x" * 300)]
        per_cpu = [(64, "A", "per_cpu")] if form == "absolute_per_cpu" else []
        symbols = sorted(per_cpu + self.symbols + long_name,
                         key=lambda symbol: (symbol[0], symbol[2].startswith("_")))
        # Each token is one character, but for 1, which is longer than any in Debian's kernels.
        tokens = [b"kretprobe_trampoline" if i == 1 else bytes([i or 1]) for i in range(256)]
        index = [sum(len(token) + 1 for token in tokens[:i]) for i in range(256)]
        names, starts = b"", []
        for _, kind, name in symbols:
            text = (kind + name).encode().replace(tokens[1], b"\1")
            size = len(text)
            starts.append(len(names))
            names += bytes([size] if size < 128 else [size % 128 + 128, size // 128]) + text
        addresses = [symbol[0] for symbol in symbols]
        parts = self.place_addresses(addresses, form) if addresses_first else {}
        parts |= {"num_syms": self.place(words(len(symbols))), "names": self.place(names)}
        self.place(b"".join(struct.pack(f"<{marker}", start) for start in starts[::256]))
        parts |= {"token_table": self.place(b"\0".join(tokens) + b"\0"),
                  "token_index": self.place(struct.pack("<256H", *index))}
        parts |= {} if addresses_first else self.place_addresses(addresses, form)
        if is_located:
            self.locate(**{f"kallsyms_{name}": address for name, address in parts.items()})
        return self

    def place_addresses(self, addresses, form):
        if form == "absolute":
            return {"addresses": self.place(words(*addresses))}
        base = self.build.at["_stext"]
        offsets = [{"from_base": address - base, "from_place": address - self.spare - 4 * i,
                    "absolute_per_cpu": base - 1 - address if address >= base else address}[form]
                   for i, address in enumerate(addresses)]
        parts = {"offsets": self.place(struct.pack(f"<{len(offsets)}i", *offsets))}
        return parts if form == "from_place" else parts | {"relative_base": self.place(words(base))}

    def add_orc(self, entries):
        """`entries` maps the name of a function to the six bytes that hold from there."""
        table = sorted((self.build.at[name], entry) for name, entry in entries.items())
        self.add_section("orc_unwind_ip", b"".join(
            struct.pack("<i", pc - self.spare - 4 * i) for i, (pc, _) in enumerate(table)))
        self.add_section("orc_unwind", b"".join(entry for _, entry in table))

    def pt_regs(self, address, pc, sp, fp=0, link=0):
        """Writes them as entry code does, and returns the frame pointer that it then has."""
        is_user = pc == USER_PC
        if self.is_arm:
            record = (0, 0) if is_user else (fp, pc)
            self.write(address, words(*[0] * 29, fp, link, sp, pc, 0 if is_user else 5, 0, 0, 0, 0,
                                      *record))
            return address + 38 * 8
        self.write(address, words(0, 0, 0, 0, fp, *[0] * 11, pc, 0x33 if is_user else 0x10, 0, sp))
        return address + 1

    def records(self, top, fp, *pcs):
        """Pushes a frame record for each return address, outermost first."""
        for pc in pcs:
            top -= 16
            self.write(top, words(fp, self.build.after_call.get(pc, pc)))
            fp = top
        return top

    def enter(self, index, *pcs):
        """The stack of a task that came from user mode or, with ret_from_fork, from nowhere."""
        regs = stack(index) + STACK_SIZE - (336 if self.is_arm else 168)
        fp = self.pt_regs(regs, USER_PC, USER_SP)
        return self.records(regs, fp if self.is_arm or pcs[0] == "ret_from_fork" else 0, *pcs)

    def switch_out(self, index, fp):
        """Ends a stack in schedule(), whose caller is wait_here()."""
        saved = stack(index) + 0x3000
        if self.is_arm:
            self.write(saved, words(fp, self.build.after_call["wait_here"]))
        else:
            self.write(saved, words(0, 0, 0, 0, 0, saved + 56, self.build.after_call["schedule"],
                                    fp, self.build.after_call["wait_here"]))

    def write_stacks(self):
        at, after_call = self.build.at, self.build.after_call
        self.idle_record = self.enter(0, "ret_from_fork", "do_syscall")
        self.switch_out(1, self.enter(1, "entry_syscall", "do_syscall"))
        self.switch_out(2, self.enter(2, "ret_from_fork"))
        # At the first instruction of leaf(), whose caller the chain does not show.
        fp = self.enter(3, "entry_syscall")
        self.write(fp - 8, words(after_call["do_syscall"]))
        regs = fp - 512
        mark = self.pt_regs(regs, at["leaf"], fp - (0 if self.is_arm else 8), fp,
                            after_call["do_syscall"])
        self.switch_out(3, self.records(regs, mark, "entry_irq", "handler"))
        self.switch_out(4, self.enter(4, "entry_syscall", "module_wait"))
        fp = self.enter(5, "entry_syscall", at["return_to_handler"], at["kretprobe_trampoline"])
        self.switch_out(5, fp)
        inner, outer = (fp + 16, fp + 32) if self.is_arm else (fp + 8, fp + 24)
        self.write(at["probe_instance"], words(0, after_call["handler"], inner))
        self.write(at["graph_entries"],
                   words(after_call["do_syscall"], 0, outer, after_call["schedule"], 0, 1))

    def note(self):
        text = "".join(f"{key}={value}\n" for key, value in self.info.items()).encode()
        return (struct.pack("<3I", 11, len(text), 0) + b"VMCOREINFO\0\0" + text
                + bytes(-len(text) % 4))

    def raw(self):
        note, ram = self.note(), bytearray(self.ram)
        ram[-4096:len(note) - 4096] = note
        return bytes(ram)

    def elf(self, machine=None, more_notes=b""):
        note, machine = self.note() + more_notes, machine or (183 if self.is_arm else 62)
        segment = functools.partial(struct.pack, "<2I6Q")
        return (b"\x7fELF\2\1\1" + bytes(9)
                + struct.pack("<2HI3QI6H", 4, machine, 1, 0, 64, 0, 0, 64, 56, 2, 0, 0, 0)
                + segment(4, 0, 176, 0, 0, len(note), len(note), 0)
                + segment(1, 0, 176 + len(note), 0, self.base, len(self.ram), len(self.ram), 0)
                + note + self.ram)

    def kdump(self, flag=1, compress=zlib.compress, machine=None):
        size, note = self.page_size, self.note()
        pages = {(self.base + at) // size: compress(bytes(self.ram[at:at + size]))
                 for at in sorted({*self.pages.values(),
                                   *range(self.root, self.free, size)})}
        return pack_kdump(pages, size, flag, machine or self.build.arch, note)


def pack_kdump(pages, size, flag, machine, note):
    """`pages` holds each one's compressed bytes by its number, in order."""
    blocks = max(pages) // 8 // size + 1
    bitmap = sum(1 << page for page in pages).to_bytes(blocks * size, "little")
    names = bytes(4 * 65) + machine.encode()
    header = (b"KDUMP   " + struct.pack("<I", 6) + names.ljust(412, b"\0")
              + struct.pack("<4I", flag, size, 1, 2 * blocks))
    sub_header = (bytes(48) + words(size + 104, len(note))).ljust(104, b"\0") + note
    head = header.ljust(size, b"\0") + sub_header.ljust(size, b"\0") + bitmap * 2
    offset = len(head) + 24 * len(pages)
    for content in pages.values():
        head += struct.pack("<Q2IQ", offset, len(content), flag, 0)
        offset += len(content)
    return head + b"".join(pages.values())


def flatten(content):
    """Writes rubbish first, and then the pieces from last to first."""
    writes = [(100, b"\xff" * 9000)]
    writes += [(at, content[at:at + 1000]) for at in reversed(range(0, len(content), 1000))]
    return ((b"makedumpfile\0\0\0\0" + struct.pack(">2q", 1, 1)).ljust(4096, b"\0")
            + b"".join(struct.pack(">2q", at, len(piece)) + piece for at, piece in writes)
            + struct.pack(">2q", -1, -1))
