"""Objects, and images with exports, COFF symbols and a stack map, as files and as loaded."""

import struct

from kit import add
from programs import MSVC, compile_c, compile_sites, link_pe, loaded_pe, read

BIG_CLASS = bytes.fromhex("c7a1bad1eebaa94baf20faf66aa4dcb8")


def as_big_object(plain: bytes) -> bytes:
    """The form of /bigobj, with its section and symbol tables in new places."""
    machine, sections, _, symbols, count = struct.unpack_from("<2H3I", plain)
    table = plain[20:20 + 40 * sections]
    moved = b"".join(
        name + struct.pack("<2I", *(at and at + 56 + len(table) for at in places)) + rest
        for name, *places, rest in struct.iter_unpack("<20s2I12s", table))
    entries = b"".join(struct.pack("<12si4s", *entry) for entry
                       in struct.iter_unpack("<12sh4s", plain[symbols:symbols + 18 * count]))
    return (struct.pack("<4HI16s16x3I", 0, 0xffff, 2, machine, 0, BIG_CLASS, sections,
                        56 + len(table) + symbols, count)
            + moved + plain[:symbols] + entries + plain[symbols + 18 * count:])


code, sites = compile_c("code.obj", MSVC), compile_sites("sites.obj", MSVC)
exports = ["/export:inner", "/export:site0_with_a_long_name", "/export:??1Task@app@@QEAA@XZ",
           "/export:away=other.name"]
add("object", read(sites))
add("big-object", as_big_object(read(sites)))
add("symbols", read(link_pe("program.dll", code, sites, "/debug:symtab", *exports)))
add("exports", read(link_pe("program.dll", code, sites, "/debug", "/pdbaltpath:a.pdb", *exports)))
add("loaded", loaded_pe(read("program.dll")))
