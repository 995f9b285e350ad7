"""Minidumps of program.c with every stream that we read: small, full, and without the files."""

import struct

from kit import add
from programs import (MSVC, PE_BASE, compile_c, link_pe, loaded_pe, named, read, repacked_pdb,
                      with_object)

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
