"""Writes ELF cores, of a process or of a kernel."""

import struct

PAGE = 4096
HEADER, SEGMENT = struct.Struct("<16s2HI3QI6H"), struct.Struct("<2I6Q")
ET_CORE, PT_LOAD, PT_DYNAMIC, PT_NOTE, NT_PRSTATUS = 4, 1, 2, 4, 1
# The machine, the number of words in a register set, and which are the PC, SP and frame pointer.
CPUS = {"x86_64": (62, 27, (16, 19, 4)), "aarch64": (183, 34, (32, 31, 29))}

Memory = tuple[int, int, int, bytes]  # flags, address, size, and what the core holds of it


def words(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}Q", *values)


def note(kind: int, body: bytes, owner: bytes = b"CORE\0") -> bytes:
    return struct.pack("<3I8s", len(owner), len(body), kind, owner) + body + bytes(-len(body) % 4)


def thread_note(arch: str, pid: int, signal: int, pc: int, sp: int, fp: int) -> bytes:
    _, count, places = CPUS[arch]
    registers = dict(zip(places, (pc, sp, fp)))
    return note(NT_PRSTATUS, struct.pack("<12xH18xI76x", signal, pid)
                + words(*(registers.get(n, 0) for n in range(count))))


def segments(image: bytes) -> list[tuple[int, ...]]:
    table, count = struct.unpack_from("<32xQ16xH", image)
    return list(SEGMENT.iter_unpack(image[table:table + count * SEGMENT.size]))


def core(arch: str, notes: bytes, memory: list[Memory]) -> bytes:
    start = HEADER.size + SEGMENT.size * (len(memory) + 1)
    table, body = SEGMENT.pack(PT_NOTE, 0, start, 0, 0, len(notes), 0, 4), notes
    for flags, address, size, content in memory:
        table += SEGMENT.pack(PT_LOAD, flags, start + len(body), address, address, len(content),
                              size, 1)
        body += content
    return HEADER.pack(b"\x7fELF\2\1\1", ET_CORE, CPUS[arch][0], 1, 0, HEADER.size, 0, 0,
                       HEADER.size, SEGMENT.size, len(memory) + 1, 0, 0, 0) + table + body
