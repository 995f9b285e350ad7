"""Objects with the CodeView of C and C++, and the PDBs that lld-link makes of them."""

import re
import struct

from kit import ROOT, add
from programs import MSVC, compile_c, link_pe, read, repacked_pdb

S_SEPCODE = 0x1132


def with_separated_code(pdb: bytes) -> bytes:
    """Turns the static function into a part that MSVC has moved out of the first one."""
    def moved(procedure: re.Match[bytes]) -> bytes:
        end, size, offset = struct.unpack_from("<6xI4xI12xI", procedure[0])
        return struct.pack("<H6I2H", S_SEPCODE, 0, end, size, 0, offset, 0, 1, 1).ljust(43, b"\0")
    return re.sub(b"\x0f\x11.{35}inner\0", moved, pdb, flags=re.DOTALL)


for name, flags in (("jit.c", ["-O1"]), ("shapes.cpp", ["-O2", "-fstandalone-debug", "-fno-rtti"])):
    compiled = compile_c("code.obj", MSVC, "-g", "-gcodeview", "-gno-codeview-command-line", *flags,
                         source=ROOT / "tests/image/programs" / name)
    add(f"{name}-object", read(compiled))
    link_pe("program.dll", compiled, "/debug")
    add(f"{name}-pdb", repacked_pdb(read("program.pdb"), backwards=name == "jit.c"))
    if name == "jit.c":
        add("separated", repacked_pdb(with_separated_code(read("program.pdb"))))
