"""The images of this process: their tables, and how long their rules hold."""

import re

import pytest
from support.harness import ROOT, built, run, tool

pytestmark = pytest.mark.unsanitized(reason="these build their own programs")


def build(source, output, *flags):
    run(tool("gcc"), "-O2", "-D_GNU_SOURCE", f"-I{ROOT}/include", f"-I{ROOT}/src",
        ROOT / "tests/os" / source, *flags, built("libbackstair.a"), "-o", output)
    return output


def loader_of(program):
    return re.search(r"interpreter: (.*)\]", run(tool("readelf"), "-l", program).stdout)[1]


@pytest.fixture(scope="module")
def reloaded(tmp_path_factory):
    return build("reloaded.c", tmp_path_factory.mktemp("reloaded") / "reloaded")


def plugins(folder, *options):
    for size, option in zip((24, 40), options):
        run(tool("gcc"), "-shared", f"-DFRAME={size}", f"-Wl,{option}",
            ROOT / "tests/unwind/plugin.S", "-o", folder / f"{size}.so")
    return [folder / "24.so", folder / "40.so"]


@pytest.mark.parametrize("ids", [("none", "none"), ("0x12", "0x12"), ("0x" + "ab" * 20,) * 2,
                                 ("0x" + "ab" * 19 + "01", "0x" + "ab" * 19 + "02")])
def test_rules_do_not_outlive_their_library(reloaded, tmp_path, ids):
    paths = plugins(tmp_path, *(f"--build-id={text}" for text in ids)) * 2
    for command in ([reloaded], [loader_of(reloaded), reloaded]):
        assert run(*command, *paths).stdout == "one_address 1 wrong 0 identified 4 libc_lasts 1\n"


def test_a_built_header_does_not_outlive_its_library(reloaded, tmp_path):
    paths = plugins(tmp_path, "--no-eh-frame-hdr", "--no-eh-frame-hdr") * 200
    assert run(reloaded, *paths).stdout == "one_address 1 wrong 0 identified 400 libc_lasts 1\n"


LINKS = 60


@pytest.fixture(scope="module")
def links(tmp_path_factory):
    """Functions with several CIEs, out of order, beside a whole library that is mere data."""
    folder = tmp_path_factory.mktemp("links")
    decoy = plugins(folder, "--eh-frame-hdr")[0]
    text = f'__asm__(".section .rodata; .balign 4096; .incbin \\"{decoy}\\"; .text");\n'
    text += 'static void clean(int *p) { __asm__ volatile("" : : "r"(p)); }\n'
    for i in range(LINKS):
        cleanup = "int x __attribute__((cleanup(clean)));" if i > LINKS // 2 else ""
        text += (f"{'__attribute__((cold))' * (i % 3 == 0)} void link{i}(void (*f)(void)) {{"
                 f"volatile char pad[{16 * i + 8}]; {cleanup} f(); pad[0] = 0; }}\n")
    text += "void (*const links[])(void (*)(void)) = {%s 0};\n" % "".join(
        f"link{i}," for i in range(LINKS))
    run(tool("gcc"), "-O2", "-fPIC", "-fexceptions", "-c", "-xc", "-", "-o", folder / "links.o",
        input=text)
    return folder / "links.o"


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    return build("headerless.c", tmp_path_factory.mktemp("host") / "host")


def outcome(image):
    """Every trace is right, and the table lists each FDE that readelf sees."""
    frames = run(tool("readelf"), "--debug-dump=frames", image).stdout
    ranges = re.findall(r"FDE cie=\w+ pc=(\w+)\.\.(\w+)", frames)
    return f"{LINKS} {sum(start != end for start, end in ranges)}\n"


def has_header(image):
    return "GNU_EH_FRAME" in run(tool("readelf"), "-l", image).stdout


@pytest.mark.parametrize("linker, layout", [
    ("bfd", "-z,separate-code"), ("bfd", "-z,noseparate-code"), ("gold", "-O1"),
    ("lld", "--no-rosegment"), ("lld", "-O1"), ("mold", "-O1")])
def test_a_deleted_library_without_a_header(host, links, tmp_path, linker, layout):
    tool(f"ld.{linker}")
    library = tmp_path / "library.so"
    run(tool("gcc"), "-shared", f"-fuse-ld={linker}", f"-Wl,--no-eh-frame-hdr,{layout}", links,
        "-o", library)
    expected = outcome(library)
    assert not has_header(library) and run(host, library).stdout == expected


def test_a_header_without_a_table(host, links, tmp_path):
    library = tmp_path / "library.so"
    run(tool("gcc"), "-shared", links, "-o", library)
    offset = re.search(r"GNU_EH_FRAME +(\w+)", run(tool("readelf"), "-lW", library).stdout)[1]
    with open(library, "r+b") as file:
        file.seek(int(offset, 16) + 2)
        file.write(b"\xff\xff")
    expected = outcome(library)
    assert run(host, library).stdout == expected


@pytest.mark.parametrize("flags", ["-pie", "-no-pie", "-static -DSTATIC", "-static-pie -DSTATIC"])
def test_a_program_without_a_header(links, tmp_path, flags):
    program = build("headerless.c", tmp_path / "program", links, "-Wl,--no-eh-frame-hdr",
                    *flags.split())
    assert not has_header(program) and run(program).stdout == outcome(program)
    if "static" not in flags:
        assert run(loader_of(program), program).stdout == outcome(program)
