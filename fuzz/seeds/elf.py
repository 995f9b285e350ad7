"""Objects and libraries for both CPUs, with and without symbols and section headers."""

from kit import add, run
from programs import LINUX, compile_c, compile_sites, placed_elf_object, read

for arch, triple in LINUX.items():
    code = compile_c("code.o", triple, "-fPIC", "-g1", "-fforce-dwarf-frame",
                     "-fno-asynchronous-unwind-tables", "-fno-unwind-tables")
    sites = compile_sites("sites.o", triple)
    run("ld.lld-19", "-shared", "--build-id", "--eh-frame-hdr", "-z", "notext", code, sites, "-o",
        "library.so")
    add(f"{arch}-object", placed_elf_object(code))
    add(f"{arch}-sites", read(sites))
    add(f"{arch}-library", read("library.so"))
    for option in ("--strip-all", "--strip-sections"):
        add(arch + option, run("llvm-objcopy-19", option, "library.so", "-"))
