"""ELF and COFF objects for this CPU, with stack maps, handlers and each form of DWARF."""

import platform

from kit import ROOT, add
from programs import LINUX, compile_c, compile_sites, read

INLINING = ROOT / "tests/object/inlining.cpp"

triple = LINUX[platform.machine()]
for version in (4, 5):
    add(f"dwarf-{version}", read(compile_c("code.o", triple, f"-gdwarf-{version}", "-O2",
                                           "-ffunction-sections", source=INLINING)))
add("elf-sites", read(compile_sites("sites.o", triple)))
add("coff", read(compile_c("code.obj", "x86_64-pc-windows-msvc", "-gcodeview", "-g1",
                           "-ffunction-sections", source=INLINING)))
add("coff-sites", read(compile_sites("sites.obj", "x86_64-pc-windows-msvc")))
for name, flags in (("linking", ["-O2", "-gdwarf"]), ("outer", ["-O1", "-mcmodel=large"])):
    add(f"coff-{name}", read(compile_c(f"{name}.obj", "x86_64-pc-windows-msvc", *flags,
                                       source=ROOT / f"tests/llvm/programs/windows/{name}.c")))
