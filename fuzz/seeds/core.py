"""Cores of program.c and a library: as the kernel writes them, without a list of files, without
the images' first pages, and without the files."""

import struct

from kit import add, run
from elf_cores import (PAGE, PT_DYNAMIC, PT_LOAD, Memory, core, note, segments, thread_note,
                       words)
from programs import (LINUX, compile_c, compile_sites, link_elf, named, placed_elf_object, read,
                      symbols_of, with_object)

PROGRAM, LIBRARY, VDSO = 0x400000, 0x7f000000, 0x7e000000
DT_DEBUG, SIGSEGV, PID = 21, 11, 42
NT_PRPSINFO, NT_AUXV, NT_SIGINFO, NT_FILE = 3, 6, 0x53494749, 0x46494c45
NT_ARM_TLS, NT_ARM_PAC_MASK = 0x401, 0x406


def loaded(image: bytes, bias: int, with_headers: bool) -> list[Memory]:
    return [(flags, bias + address, size + -size % PAGE,
             image[offset:offset + stored] if flags & 2 or (with_headers and not offset)
             else b"")
            for kind, flags, offset, address, _, stored, size, _ in segments(image)
            if kind == PT_LOAD]


def file_note(*images: tuple[str, bytes, int]) -> bytes:
    rows = [(name, (bias + address) // PAGE * PAGE, bias + address + size, offset // PAGE)
            for name, image, bias in images
            for kind, _, offset, address, _, _, size, _ in segments(image) if kind == PT_LOAD]
    return note(NT_FILE, words(len(rows), PAGE) + b"".join(words(*row[1:]) for row in rows)
                + b"".join(row[0].encode() + b"\0" for row in rows))


def process_notes(arch: str, at: dict[str, int]) -> bytes:
    notes = note(NT_PRPSINFO, struct.pack("<24xI12x96s", PID, b"program"))
    for index, pc in enumerate((at["inner"] + 24, VDSO + 0x1018, at["stack"])):
        notes += thread_note(arch, PID + index, SIGSEGV, pc, at["stack"], at["stack"] + 32)
        notes += note(NT_SIGINFO, struct.pack("<4IQ", SIGSEGV, 0, 1, 0, 8))
    return (notes + note(NT_ARM_TLS, words(0), b"LINUX\0")
            + note(NT_ARM_PAC_MASK, words(0, 0), b"LINUX\0")
            + note(NT_AUXV, words(3, PROGRAM + 64, 9, at["inner"], 25, at["stack"],
                                  31, at["program_name"], 33, VDSO)))


for arch, triple in LINUX.items():
    is_x86 = arch == "x86_64"
    plain = compile_c("plain.o", triple, "-fPIC")
    jit_object = placed_elf_object(plain)
    framed = compile_c("framed.o", triple, "-fPIC", "-g1", "-fno-asynchronous-unwind-tables",
                       "-fno-unwind-tables")
    link_elf("library.debug", "-shared", f"--hash-style={'gnu' if is_x86 else 'sysv'}", framed,
             compile_sites("sites.o", triple))
    run("llvm-objcopy-19", "--strip-all", "--add-gnu-debuglink=library.debug", "library.debug",
        "library.so")
    library = read("library.so")
    dynamic = next(segment[3] for segment in segments(library) if segment[0] == PT_DYNAMIC)
    state = compile_c("state.o", triple, "-DWITH_STATE", f"-DLIBRARY={LIBRARY}",
                      f"-DLIBRARY_DYNAMIC={LIBRARY + dynamic}", f"-DOBJECT_SIZE={len(jit_object)}")
    link_elf("program", "--build-id", "-e", "inner", state, "library.so", base=PROGRAM)
    program, at = with_object("program", jit_object), symbols_of("program")
    running = program.replace(words(DT_DEBUG, 0), words(DT_DEBUG, at["loader_list"]))
    notes = process_notes(arch, at)
    listed = notes + file_note(("/bin/program", program, 0), ("/lib/library.so", library, LIBRARY))
    files = [named("program"), named("library.so")]
    usual = loaded(running, 0, True) + loaded(library, LIBRARY, True)
    headless = loaded(running, 0, False) + loaded(library, LIBRARY, False)
    add(f"{arch}-usual", core(arch, listed, usual), *files, named("library.debug"))
    add(f"{arch}-unlisted", core(arch, notes, usual if is_x86 else headless), *files)
    add(f"{arch}-headless", core(arch, listed, headless), *files)
    vdso = [(5, VDSO, 3 * PAGE, library.ljust(3 * PAGE, b"\0"))] if is_x86 else []
    add(f"{arch}-alone", core(arch, listed, usual + vdso))
