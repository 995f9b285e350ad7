"""Minidumps of program.c with every stream that we read: small, full, and without the files.
Others wait in a library that is missing, on Windows and on Linux."""

import pathlib
import re
import struct

from kit import add
from programs import (LINUX, MSVC, PE_BASE, compile_c, link_elf, link_pe, loaded_pe, named, read,
                      repacked_pdb, with_object)

THREADS, MODULES, MEMORY, EXCEPTION, SYSTEM, MEMORY_64 = 3, 4, 5, 6, 7, 9
FUNCTION_TABLES, MEMORY_INFO, THREAD_NAMES = 13, 16, 24
FULL_MEMORY = 2
STACK, JIT_CODE, TABLE_CODE = 0x500000, 0x70001000, 0x60000000
BODY = PE_BASE + 0x1018


class Writer:
    def __init__(self) -> None:
        self.content, self.directory = bytes(32), b""

    def place(self, content: bytes) -> bytes:
        """Returns a location: the size and the offset."""
        self.content += bytes(-len(self.content) % 8) + content
        return struct.pack("<2I", len(content), len(self.content) - len(content))

    def text(self, text: str) -> bytes:
        units = text.encode("utf-16-le")
        return self.place(struct.pack("<I", len(units)) + units)[4:]

    def context(self, pc: int) -> bytes:
        return self.place(struct.pack("<48xI100x2Q80xQ", 0x100003, STACK, STACK + 32, pc))

    def stream(self, kind: int, content: bytes) -> None:
        self.directory += struct.pack("<I", kind) + self.place(content)

    def items(self, kind: int, *entries: bytes) -> None:
        self.stream(kind, struct.pack("<I", len(entries)) + b"".join(entries))

    def finish(self, flags: int) -> bytes:
        place = self.place(self.directory)[4:]
        return struct.pack("<4s2I4s8xQ", b"MDMP", 0xa793, len(self.directory) // 12, place,
                           flags) + self.content[32:]


def dump(image: bytes, is_full: bool) -> bytes:
    out = Writer()
    out.stream(SYSTEM, struct.pack("<H18xI", 9, 2))
    stack = struct.pack("<Q", STACK) + out.place(struct.pack("<Q", BODY + 0x40) * 32)
    out.items(THREADS, *(struct.pack("<I20x", n) + stack + out.context(pc)
                         for n, pc in enumerate((0, JIT_CODE + 24, TABLE_CODE + 4))))
    out.items(THREAD_NAMES, struct.pack("<I4s4x", 1, out.text("w\u00f6rker \U0001f9f5")))
    out.stream(EXCEPTION, struct.pack("<8xI20xI4x2Q104x", 0xc0000005, 2, 0, 8)
               + out.context(BODY))
    codeview = image[image.index(b"RSDS"):].partition(b".pdb\0")[0] + b".pdb\0"
    out.items(MODULES, struct.pack("<Q3I4s52x8s24x", PE_BASE, len(image), 0, 1,
                                   out.text("C:\\app\\program.dll"), out.place(codeview)))
    # One table, whose two entries are out of order.
    out.stream(FUNCTION_TABLES, struct.pack("<6I", 24, 32, 0, 12, 1, 0)
               + struct.pack("<3Q2I", TABLE_CODE, TABLE_CODE + 32, TABLE_CODE, 2, 0)
               + struct.pack("<6I", 16, 32, 32, 0, 16, 32))
    code = b"\x90" * 32 + b"\1\0\0\0"
    if is_full:
        start = struct.unpack("<4xI", out.place(image + code))[0]
        out.stream(MEMORY_64, struct.pack("<6Q", 2, start, PE_BASE, len(image), TABLE_CODE,
                                          len(code)))
    else:
        out.stream(MEMORY_INFO, struct.pack("<2IQQ16xQI12x", 16, 48, 1, STACK, 4096, 0x1000))
        pages = [(PE_BASE + at, image[at:at + 4096]) for at in range(0x3000, len(image), 4096)]
        out.items(MEMORY, *(
            struct.pack("<Q", address) + out.place(content[:len(content.rstrip(b"\0")) + 128])
            for address, content in [*pages, (TABLE_CODE, code)]))
    return out.finish(FULL_MEMORY * is_full)


CODEVIEW = ["-g1", "-gcodeview", "-gno-codeview-command-line"]
jit_object = read(compile_c("jit.obj", MSVC, *CODEVIEW))
state = compile_c("state.obj", MSVC, *CODEVIEW, "-DWITH_STATE", f"-DOBJECT_SIZE={len(jit_object)}")
link_pe("program.dll", state, "/debug", "/export:inner", "/pdbaltpath:C:\\app\\program.pdb")
image = loaded_pe(with_object("program.dll", jit_object))
pdb = named("program.pdb", repacked_pdb(read("program.pdb")))
add("small", dump(image, False), named("program.dll"), pdb)
add("no-image", dump(image, False), pdb)
add("alone", dump(image, False))
add("full", dump(image, True))


CALLER = """
void inner(void);
__attribute__((noinline)) static void waits(void) { inner(); inner(); }
__attribute__((noinline)) void jumps(int n) { if (n) waits(); }
void top(void (*next)(void), int n) { jumps(n); next(); waits(); next(); }
void take(void (*)(int)) __asm__("inner");
void gives(void) { take(jumps); take(0); }
#ifdef _WIN32
__asm__(".seh_proc block; block: .seh_handler top, @except; mov %rdx, 16(%rsp); push %rbp;"
        ".seh_pushreg %rbp; sub $32, %rsp; .seh_stackalloc 32; lea 32(%rsp), %rbp;"
        ".seh_setframe %rbp, 32; .seh_endprologue; call inner; int3; .seh_endproc");
#endif
"""
CALLER_BASE, BUILD_ID = 0x400000, bytes(range(20))


def waiting(system: bytes, image: bytes, names: list[str], calls: bytes, maps: str = "") -> bytes:
    """The stack holds frame records with each return address of the image, from the first on."""
    out = Writer()
    out.stream(SYSTEM, system)
    returns = [CALLER_BASE + 0x1000 + call.end()
               for call in re.finditer(calls, image[0x1000:0x1100], re.S)]
    words = 6 if names[0].endswith("dll") else 2
    pcs = [*returns[1:], BODY, *returns, returns[0], BODY, STACK]
    records = b"".join(struct.pack(f"<{8 * words - 16}x2Q", STACK + 8 * words * (n + 2) - 16, pc)
                       for n, pc in enumerate(pcs))
    captured = struct.pack("<56xH94xQ88xQ", 0x33, STACK + len(records) + 0x500, 0)
    stack = struct.pack("<Q", STACK) + out.place(records + captured.ljust(0x500, b"\0"))
    arm = out.place(struct.pack("<Q232x4Q", 0x80000006, STACK, returns[0], STACK, BODY))
    out.items(THREADS, bytes(24) + stack + (out.context(BODY) if system[0] == 9 else arm))
    record = b"" if words == 6 else b"LEpB" + BUILD_ID
    out.items(MODULES, *(
        struct.pack("<Q3I4s52x8s24x", base, size, 0, 1, out.text(name), out.place(record))
        for base, size, name in zip((CALLER_BASE, PE_BASE), (len(image), PROGRAM_SIZE), names)))
    out.stream(EXCEPTION, struct.pack("<8x2I152x", 11, 1))
    out.stream(0x47670004, b"Name:\tcaller\nTgid:\t42\n")
    out.stream(0x47670009, maps.encode())
    return out.finish(0)


PROGRAM_SIZE = len(image)
source = pathlib.Path("caller.c")
source.write_text(CALLER)
link_pe("caller.dll", compile_c("caller.obj", MSVC, "-fomit-frame-pointer", source=source),
        "program.lib", "/export:top")
X86_CALL = rb"\xe8....|\xff[\xd0-\xd7]"
windows = waiting(struct.pack("<H18xI", 9, 2), loaded_pe(read("caller.dll")),
                  ["caller.dll", "program.dll"], X86_CALL)
add("waits", windows, named("caller.dll"))
add("imports", windows, named("caller.dll"), named("program.dll"))
MAPS = """400000-401000 r--p 00000000 08:01 7 /caller.so
401000-402000 r-xp 00001000 08:01 7 /caller.so
402000-403000 rw-p 00002000 08:01 7 /caller.so
10000-20000 r-xp 00000000 08:01 8 /lib\\012.so
500000-501000 rw-p 00000000 00:00 0 [stack]
"""
BARE = ["-fno-asynchronous-unwind-tables", "-fno-unwind-tables", "-g0"]
KINDS: list[tuple[str, int, bytes, list[str]]] = [
    ("x86_64", 9, X86_CALL, []), ("x86_64", 9, X86_CALL, BARE),
    ("aarch64", 0x8003, rb"...[\x94\x97]", [])]
for cpu, number, calls, flags in KINDS:
    link_elf("caller.so", compile_c("caller.o", LINUX[cpu], "-fPIC", *flags, source=source),
             "-shared", f"--build-id=0x{BUILD_ID.hex()}")
    for writer, maps in [("crashpad", ""), ("breakpad", MAPS)]:
        add(f"{writer}-{cpu}{'-bare' * bool(flags)}",
            waiting(struct.pack("<H18xI", number, 0x8201), read("caller.so"),
                    ["caller.so", "linux-gate.so"], calls, maps),
            named("caller.so"))
