"""Small objects and linked files for the seeds of containers. Their code starts at 0x1000."""

import pathlib
import struct

from kit import ROOT, run

LINUX = {"x86_64": "x86_64-linux-gnu", "aarch64": "aarch64-linux-gnu"}
MSVC, MINGW = "x86_64-pc-windows-msvc", "x86_64-w64-mingw32"
PE_BASE = 0x10000
SITES = """
declare void @llvm.experimental.stackmap(i64, i32, ...)
""" + "".join(f"""
define {linkage} void @site{n}_with_a_long_name(i64 %n) uwtable {{
  call void (i64, i32, ...) @llvm.experimental.stackmap(i64 {n}, i32 4, i64 %n, i64 -4294967296)
  ret void
}}""" for n, linkage in enumerate(["", "internal", "weak"]))


def read(path: str) -> bytes:
    return pathlib.Path(path).read_bytes()


def named(name: str, content: bytes | None = None) -> bytes:
    """A further file of a seed; see containers/sandbox.h."""
    return name.encode() + b"\0" + (read(name) if content is None else content)


def compile_c(output: str, triple: str, *flags: str,
              source: pathlib.Path = ROOT / "fuzz/seeds/program.c") -> str:
    run("clang-19", f"--target={triple}", "-O1", "-ffreestanding", "-fno-omit-frame-pointer",
        "-fasynchronous-unwind-tables", "-fno-ident", "-fno-addrsig", "-ffile-compilation-dir=.",
        f"-ffile-prefix-map={ROOT}=.", f"-I{ROOT}/include", *flags, "-c", source, "-o", output)
    return output


def compile_sites(output: str, triple: str) -> str:
    """An object with a stack map."""
    run("llc-19", f"-mtriple={triple}", "-filetype=obj", "-relocation-model=pic", "-o", output,
        text=SITES)
    return output


def link_elf(output: str, *arguments: str, base: int = 0) -> str:
    """One page of headers and tables, one of code, and then the data."""
    pathlib.Path("script").write_text(f"""SECTIONS {{ . = {base} + SIZEOF_HEADERS;
        .note : {{ *(.note*) }} .dynsym : {{ *(.dynsym) }} .eh_frame : {{ *(.eh_frame) }}
        .text {base + 0x1000} : {{ *(.text*) }} .data {base + 0x2000} : {{ *(.data*) }} }}""")
    run("ld.lld-19", "-T", "script", "--eh-frame-hdr", "-z", "max-page-size=4096", "-z", "notext",
        "-z", "norelro", *arguments, "-o", output)
    return output


def link_pe(output: str, *arguments: str) -> str:
    run("lld-link-19", "/dll", "/noentry", "/nodefaultlib", "/opt:noref", "/timestamp:1",
        f"/base:{PE_BASE}", f"/out:{output}", *arguments)
    return output


def symbols_of(path: str) -> dict[str, int]:
    rows = map(str.split, run("llvm-nm-19", "--defined-only", path).decode().splitlines())
    return {name: int(address, 16) for address, _, name in rows}


def placed_elf_object(path: str) -> bytes:
    """As a JIT describes it: the section of code has its address."""
    content = bytearray(read(path))
    table, count = struct.unpack_from("<40xQ12xH", content)
    for at in range(table, table + 64 * count, 64):
        if content[at + 8] & 4:
            struct.pack_into("<Q", content, at + 16, 0x1000)
    return bytes(content)


def with_object(path: str, jit_object: bytes) -> bytes:
    """Fills in program.c's record.object."""
    content = read(path)
    at = content.index(b"the object goes here")
    pathlib.Path(path).write_bytes(content[:at] + jit_object + content[at + len(jit_object):])
    return read(path)


def loaded_pe(content: bytes) -> bytes:
    (header,) = struct.unpack_from("<I", content, 0x3c)
    count, optional_size = struct.unpack_from("<H12xH", content, header + 6)
    image = bytearray(struct.unpack_from("<I", content, header + 80)[0])
    table = header + 24 + optional_size
    image[:table + 40 * count] = content[:table + 40 * count]
    for rva, size, offset in struct.iter_unpack("<12x3I16x", content[table:table + 40 * count]):
        image[rva:rva + size] = content[offset:offset + size]
    return bytes(image)


def repacked_pdb(content: bytes, backwards: bool = False) -> bytes:
    """The same streams in blocks of 512 bytes, which makes the file several times smaller."""
    block, directory_size, listing = struct.unpack_from("<I8xI4xI", content, 32)

    def gather(source: bytes, at: int, size: int) -> bytes:
        numbers = struct.unpack_from(f"<{-(-size // block)}I", source, at)
        return b"".join(content[n * block:(n + 1) * block] for n in numbers)[:size]

    blocks = [b""]

    def scatter(stream: bytes) -> bytes:
        pieces = [stream[at:at + 512] for at in range(0, len(stream), 512)]
        step = -1 if backwards else 1
        numbers = range(len(blocks), len(blocks) + len(pieces))[::step]
        blocks.extend(pieces[::step])
        return struct.pack(f"<{len(pieces)}I", *numbers)

    old = gather(content, listing * block, directory_size)
    at = 4 + 4 * struct.unpack_from("<I", old)[0]
    directory = old[:at]
    for (size,) in struct.iter_unpack("<I", old[4:at]):
        directory += scatter(gather(old, at, size))
        at += 4 * -(-size // block)
    top = scatter(scatter(directory))
    blocks[0] = content[:32] + struct.pack("<5I", 512, 1, len(blocks), len(directory), 0) + top
    return b"".join(piece.ljust(512, b"\0") for piece in blocks)
