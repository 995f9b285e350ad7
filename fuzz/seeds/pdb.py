"""Objects with the CodeView of C and C++, and the PDBs that lld-link makes of them."""

from kit import ROOT, add
from programs import MSVC, compile_c, link_pe, read, repacked_pdb

for name, flags in (("jit.c", ["-O1"]), ("shapes.cpp", ["-O2", "-fstandalone-debug", "-fno-rtti"])):
    compiled = compile_c("code.obj", MSVC, "-g", "-gcodeview", "-gno-codeview-command-line", *flags,
                         source=ROOT / "tests/pdb/programs" / name)
    add(f"{name}-object", read(compiled))
    link_pe("program.dll", compiled, "/debug")
    add(f"{name}-pdb", repacked_pdb(read("program.pdb"), backwards=name == "jit.c"))
