"""Tiny cores and minidumps of scene_x86_64.c. The files in stored/ were made here, each by the
first release of its format, and must never be made again: they stand for the dumps that users have
kept."""

import pathlib
import struct

from support import cores, minidump
from support.harness import built, run, tool

STORED = pathlib.Path(__file__).parent / "stored"
THREAD, IN_OBJECT, FRAMED_SIZE = 4242, 0x10000100, 23
NT_PRSTATUS, NT_PRPSINFO, NT_SIGINFO, SIGSEGV = 1, 3, 0x53494749, 11
EXECUTABLE, WRITABLE = 5, 6
# Runs in gdb, which always writes a vDSO that is mapped. 16 is MADV_DONTDUMP.
LEAVE_OUT = r"""
import re
for line in open(f"/proc/{gdb.selected_inferior().pid}/maps").readlines():
    start, end = (int(word, 16) for word in line.split()[0].split("-"))
    if re.search(r"/libc\.so|/ld-linux| r-xp .* /", line):
        gdb.execute(f"call (int)madvise({start}, {end - start}, 16)")
    elif "[vdso]" in line:
        gdb.execute(f"call (int)munmap({start}, {end - start})")
"""


def _parse(printed):
    """The image's address, the PC, SP and frame pointer, and the memory by address."""
    head, *ranges = (line.split() for line in printed.splitlines())
    return *(int(word, 16) for word in head), {int(a, 16): bytes.fromhex(b) for a, b in ranges}


def _assemble(assembler, declaration, folder):
    run(tool(assembler), "-o", folder / "object",
        input=f".globl from_object\n{declaration}\nfrom_object: .skip {FRAMED_SIZE}\n")
    return folder / "object"


def _image(program, base):
    """The program's headers and notes, as the first page of a real core has them, and its code
    as a segment that was left out. Returns them with the list of mapped files."""
    data = program.read_bytes()
    table, count = (cores.HEADER.unpack_from(data)[i] for i in (5, 10))
    end = table + count * cores.SEGMENT.size
    segments, mappings = [cores.Segment(EXECUTABLE, base, end, data[:end])], []
    for kind, flags, offset, address, _, size, _, _ in cores.SEGMENT.iter_unpack(data[table:end]):
        if kind == cores.PT_NOTE:
            segments.append(cores.Segment(flags, base + address, size, data[offset:offset + size]))
        elif kind == cores.PT_LOAD and (flags == EXECUTABLE or not offset):
            mappings.append(struct.pack("<3Q", base + address, base + address + size,
                                        offset // cores.PAGE))
    return segments, (struct.pack("<2Q", len(mappings), cores.PAGE) + b"".join(mappings)
                      + b"/stored/program\0" * len(mappings))


def _elf_object(folder):
    object_ = _assemble("as", f".type from_object, @function; .size from_object, {FRAMED_SIZE}",
                        folder)
    run(tool("objcopy"), f"--change-section-address=.text={IN_OBJECT}", object_)
    return object_


def make_gcore(folder, program, library):
    """A core as gdb writes it, two instructions into the innermost function. It has no environment,
    vDSO, loader or C library, which are not ours to keep, and no file's code."""
    (folder / "leave_out.py").write_text(LEAVE_OUT)
    commands = ["set startup-with-shell off", "unset environment", "break bks_jit_retire", "run",
                "source leave_out.py", "watch *(long *)((char *)&saved + 8)", "continue",
                "gcore registry.gcore"]
    run(tool("gdb"), "-nx", "-batch", "-readnever", *(f"-ex={each}" for each in commands),
        "--args", program, library, _elf_object(folder), cwd=folder)
    return folder / "registry.gcore"


def make_core(folder):
    program = built("registry_scene")
    base, pc, sp, fp, memory = _parse(
        run(program, built("libbackstair.so"), _elf_object(folder)).stdout)
    status = bytearray(336)
    for offset, value in {12: SIGSEGV, 32: THREAD, 112 + 4 * 8: fp, 112 + 16 * 8: pc,
                          112 + 19 * 8: sp}.items():
        struct.pack_into("<Q", status, offset, value)
    core = cores.Core.empty()
    core.segments, files = _image(program, base)
    core.segments += [cores.Segment(WRITABLE, at, len(data), data) for at, data in memory.items()]
    core.notes = [(b"CORE\0", kind, bytes(body)) for kind, body in (
        (NT_PRSTATUS, status), (NT_PRPSINFO, struct.pack("<24xI12x16s80x", THREAD, b"program")),
        (NT_SIGINFO, struct.pack("<I4xI4xQ104x", SIGSEGV, 1, 8)), (cores.NT_FILE, files))]
    return core.write(folder / "registry.core")


def make_minidump(wine, folder):
    object_ = _assemble("x86_64-w64-mingw32-as", ".def from_object; .scl 2; .type 32; .endef",
                        folder)
    base, pc, sp, fp, memory = _parse(
        wine.run("registry_scene.exe", "libbackstair.dll", wine.path(object_)).stdout)
    dump = minidump.Minidump.empty()
    dump.set_stream(minidump.SYSTEM, struct.pack("<H6x4I32x", 9, 10, 0, 0, 2))  # x86-64, NT 10
    context = struct.pack("<48xI100x2Q80xQ976x", 0x100003, sp, fp, pc)  # control and integer
    dump.set_stream(minidump.THREADS, struct.pack(
        "<II20xQ4I", 1, THREAD, sp, *dump.append(memory[sp]), *dump.append(context)))
    dump.set_stream(minidump.MODULES, struct.pack(
        "<IQI8xI84x", 1, base, 1 << 24, dump.append_text("C:\\stored\\program.exe")))
    _set_memory(dump, memory)
    return dump.save(folder / "registry.dmp")


def _set_memory(dump, memory):
    entries = [struct.pack("<QII", at, *dump.append(data)) for at, data in memory.items()]
    dump.set_stream(minidump.MEMORY, struct.pack("<I", len(entries)) + b"".join(entries))


def load_memory(path):
    """Each range of a dump by its address. Every structure of the registry is a range by itself."""
    if path.suffix == ".core":
        return {segment.address: bytearray(segment.data) for segment in cores.Core(path).segments}
    dump = minidump.Minidump(path)
    ranges = (struct.unpack_from("<QII", dump.data, at) for at in dump.entries(minidump.MEMORY, 16))
    return {address: dump.data[offset:offset + size] for address, size, offset in ranges}


def with_memory(path, memory, folder):
    """A copy of a dump that has this memory."""
    if path.suffix == ".core":
        core = cores.Core(path)
        flags = {segment.address: segment.flags for segment in core.segments}
        core.segments = [cores.Segment(flags.get(at, WRITABLE), at, len(data), bytes(data))
                         for at, data in memory.items()]
        return core.write(folder / path.name)
    dump = minidump.Minidump(path)
    _set_memory(dump, memory)
    return dump.save(folder / path.name)
