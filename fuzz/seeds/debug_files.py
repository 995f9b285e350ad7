"""DWARF in each place where the libdw adapter looks for it."""

import lzma
import pathlib
import struct
import zlib

from kit import ROOT, add, run
from programs import LINUX, MINGW, compile_c, link_elf, link_pe, named, placed_elf_object, read

TRIPLE = LINUX["x86_64"]


def changed(*options: str) -> bytes:
    return run("llvm-objcopy-19", *options, "library.so", "-")


def with_section(name: str, content: bytes, *options: str) -> bytes:
    pathlib.Path("section").write_bytes(content)
    return changed(*options, f"--add-section={name}=section")


shapes = compile_c("shapes.o", TRIPLE, "-gdwarf-4", "-gdwarf-aranges", "-O2", "-fPIC", "-fno-rtti",
                   source=ROOT / "tests/image/programs/shapes.cpp")
add("c++", read(link_elf("library.so", "-shared", shapes)))
split = compile_c("split.o", TRIPLE, "-g", "-gsplit-dwarf", "-fPIC",
                  "-ffile-compilation-dir=/sandbox")
add("split", read(link_elf("library.so", "-shared", split)), named("split.dwo"))
code = compile_c("code.o", TRIPLE, "-g", "-fPIC")
add("object", placed_elf_object(code))
add("plain", read(link_elf("library.so", "-shared", "--build-id=0x01020304", code)))
for codec in ("zlib", "zstd"):
    add(codec, changed(f"--compress-debug-sections={codec}"))
debug = changed("--only-keep-debug")
add("build-id", changed("--strip-all"), named("020304.debug", debug))
link = b"linked\0\0" + struct.pack("<I", zlib.crc32(debug))
add("link", with_section(".gnu_debuglink", link, "--strip-all", "-R.note"), named("linked", debug))
add("shared", with_section(".gnu_debugaltlink", b"common\0\1\2\3\4"), named("common", debug))
add("mini", with_section(".gnu_debugdata", lzma.compress(debug, preset=0), "--strip-all"))
add("mingw", read(link_pe("program.dll", compile_c("code.obj", MINGW, "-g"), "/debug:dwarf")))
