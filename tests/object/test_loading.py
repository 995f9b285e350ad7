"""bks_object_load() on this host, where COFF code runs as well. tests/llvm/test_wine.py has it with
LLVM, Windows's unwinder and the debuggers."""

import platform
import struct

import pytest

from support.harness import ROOT, built, run, tool

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the code is for x86-64")

LINKING = ROOT / "tests/llvm/programs/windows/linking.c"
MSVC = ("clang-19", "--target=x86_64-pc-windows-msvc")


def compile_file(folder, source, compiler, *flags, **options):
    run(tool(compiler), *flags, "-c", source, "-o", folder / "input.obj", **options)
    return folder / "input.obj"


def compile_text(folder, text, *flags, language="c"):
    return compile_file(folder, "-", *MSVC, "-O1", *flags, f"-x{language}", input=text)


def load(*arguments, **options):
    """It fails if a region is left after an error or after the object is destroyed."""
    return run(built("object_linker"), *arguments, **options).stdout.splitlines()


@pytest.mark.parametrize("flags", ["-O0", "-O2", "-O2 -mcmodel=large", "-O0 -mcmodel=large",
                                   "-O2 -ffunction-sections -fdata-sections -g -gcodeview"])
def test_each_kind_of_reference_is_linked(tmp_path, flags):
    file = compile_file(tmp_path, LINKING, *MSVC, *flags.split())
    lines = load(file, "weakly_defined", "by_table", "seven", "shared", "words", "twice", "absent")
    assert sorted(lines[:5]) == [f"import {name}" for name in (
        "__chkstk", "absent", "imported", "inner", "twice")]
    assert lines[5:] == ["returned 0", "weakly_defined", "by_table", "8", "0", *["none"] * 3]


def test_a_distance_counts_from_the_end_of_its_instruction(tmp_path):
    """LLVM takes an operand's size off the addend, where Microsoft's compiler has a type for it."""
    file = compile_text(tmp_path, "int v[3]; int outer(void) { v[1] = 77; return 0; } int *w = v;")
    data = bytearray(file.read_bytes())
    code, relocations = struct.unpack_from("<II", data, 40)
    offset, _, kind = struct.unpack_from("<IIH", data, relocations)
    assert (kind, struct.unpack_from("<i", data, code + offset)[0]) == (4, 0)
    assert load(file, "v")[-2:] == ["returned 0", "0"]
    struct.pack_into("<H", data, relocations + 8, 8)  # REL32_4, so the 0 means v[0]
    file.write_bytes(data)
    assert load(file, "v")[-2:] == ["returned 0", "77"]


def test_grouped_sections_lie_in_the_order_of_their_names(tmp_path):
    """The first and the last are empty."""
    text = "".join(f'.section t${name},"dw"\n.globl {name}\n{name}: {data}\n' for name, data in [
        ("z", ""), ("n", ".long 2"), ("a", ""), ("m", ".long 1")])
    text += (".data\n.long 7\n.text\n.globl outer\n"
             "outer: lea z(%rip), %rax; lea a(%rip), %rcx; sub %rcx, %rax; ret\n")
    assert load(compile_text(tmp_path, text, language="assembler"), "a") == ["returned 8", "1"]


@pytest.mark.parametrize("compiler", ["x86_64-w64-mingw32-gcc -Wa,-mbig-obj",
                                      "clang-19 --target=x86_64-w64-mingw32"])
def test_mingws_weak_functions_have_names_and_its_commons_are_aligned(tmp_path, compiler):
    text = """int first(void) { return 1; }
        __attribute__((weak)) int second(void) { return 2; }
        char set = 1; _Alignas(256) char common[3];
        int outer(void) { char *volatile at = common; return (long long)at % 256 + second(); }"""
    file = compile_file(tmp_path, "-", *compiler.split(), "-fcommon", "-xc", input=text)
    assert load(file, "first", "second") == ["returned 2", "first", "second"]


def test_a_block_that_gcc_has_split_off_keeps_its_table(tmp_path):
    text = """int depth(void); volatile int set = 1, hot, cold;
        __attribute__((cold, noinline)) void rare(void) { set = 0; }
        int outer(void) {
            hot = depth(); if (set) rare(), cold = depth(); return 100 * hot + cold; }"""
    file = compile_file(tmp_path, "-", "x86_64-w64-mingw32-gcc", "-O2", "-xc", input=text)
    assert all(name in file.read_bytes() for name in (b".pdata.unlikely", b"outer.cold"))
    hot, cold = divmod(int(load(file)[-1].split()[1]), 100)
    assert hot == cold > 3


def test_an_object_may_have_no_code_or_nothing_at_all(tmp_path):
    assert load(compile_text(tmp_path, "const int only = 9;"), "only") == ["9"]
    assert load(compile_text(tmp_path, ""), "only") == ["none"]


def test_many_functions_and_imports(tmp_path):
    count = 20000
    text = "".join(f'.section .text,"xr",one_only,f{n}\n.globl f{n}\nf{n}: inc %ecx; jmp f{n + 1}\n'
                   for n in range(count))
    text += f".text\n.globl outer\nouter: xor %ecx, %ecx; jmp f0\nf{count}: jmp twice\n"
    assert load(compile_text(tmp_path, text, language="assembler"))[-1] == f"returned {2 * count}"


@pytest.mark.parametrize("text, message", [
    ("int lost(void); int f(void) { return lost(); }", "not found: the object needs lost,"),
    ("extern int far; int f(void) { return far; }", "refers to far by a 32-bit distance"),
    ("int far(void); void *f(void) { return far; }", "large code model, or declare it dllimport"),
    ("_Thread_local int t; int f(void) { return t; }", "uses thread-local variables"),
    ("int v; __attribute__((constructor)) void f(void) { *(volatile int *)&v = 1; }",
     "section .CRT$XCU lists constructors"),
    ("extern char __ImageBase; void *f(void) { return &__ImageBase; }", "address of __ImageBase"),
    ('int v; __asm__(".data\\n.long v");', "relocation of the unknown type 2"),
    ('int v; __asm__(".data\\n.secrel32 v");', "counts from a section's start"),
    ('__asm__(".section .note,\\"drn\\"\\nv: .long 0\\n.data\\n.quad v");', "is never loaded")])
def test_what_cannot_be_linked_is_named(tmp_path, text, message):
    assert message in load(compile_text(tmp_path, text))[-1]


def test_the_large_code_model_reaches_far_data(tmp_path):
    text = "extern char far; int outer(void) { return (int)(long long)&far; }"
    assert load(compile_text(tmp_path, text, "-mcmodel=large"))[-1] == "returned 8"


def test_elf_and_addresses_are_refused(tmp_path):
    assert "only COFF objects" in load(compile_file(tmp_path, "-", "clang-19", "-xc", input=""))[0]
    assert "chooses the addresses" in load(compile_text(tmp_path, ""), env={"IMAGE_BASE": 1})[0]


@pytest.mark.parametrize("flags, is_told", [("-gdwarf", True), ("-gdwarf -gcodeview", False),
                                            ("-gcodeview", False), ("-g0", False)])
def test_dwarf_without_codeview_is_reported(tmp_path, flags, is_told):
    lines = load(compile_file(tmp_path, LINKING, *MSVC, *flags.split()))
    told = [line for line in lines if line.startswith("diagnostic")]
    assert ["linking.c has DWARF and no CodeView" in line for line in told] == [True] * is_told
