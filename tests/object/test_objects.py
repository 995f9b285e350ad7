"""bks_object_commit() on objects that compilers and assemblers wrote."""

import json
import pathlib
import platform
import re
import struct

import pytest

from support.harness import backstair_json, built, gcore, run, running, tool
from support.wine import EACH_BUILD

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the code is for x86-64")

HERE = pathlib.Path(__file__).parent
DISCARDED = 2**64 - 1
# Each function calls the first of a list with the rest, from a frame that only its table explains.
ELF_FUNCTION = """
    .section .text.{name}, "ax"
    .globl {name}
    .type {name}, @function
{name}: .cfi_startproc
    {extra}
    sub $40, %rsp
    .cfi_adjust_cfa_offset 40
    add $8, %rdi
    call *-8(%rdi)
.L{name}: add $40, %rsp
    .cfi_adjust_cfa_offset -40
    ret
    .cfi_endproc
    .size {name}, . - {name}
"""
COFF_FUNCTION = """
    .section .text${name}, "xr", discard, {name}
    .def {name}; .scl 2; .type 32; .endef
    .globl {name}
    .seh_proc {name}
{name}: sub $40, %rsp
    .seh_stackalloc 40
    .seh_endprologue
    {extra}
    add $8, %{argument}
    call *-8(%{argument})
.L{name}: nop
    add $40, %rsp
    ret
    .seh_endproc
"""
# One table for both, whose records each have a pooled constant.
STACK_MAP = """
    .section .llvm_stackmaps, "{flags}"
    .long 3, 2, 2, 2
    .quad outer, 40, 1, inner, 40, 1
    .quad 0x1111111111, 0x2222222222
    .quad 1; .long .Louter - outer; .short 0, 1, 5, 8, 0, 0; .long 0, 0, 0, 0
    .quad 2; .long .Linner - inner; .short 0, 1, 5, 8, 0, 0; .long 1, 0, 0, 0
"""
# The loader gives `split` the address of its other half, and it goes there with its frame in place.
SPLIT = """
    .section .text.hot, "ax"
    .type split, @function
split: push %rbx
    lea decoy(%rip), %rax
    push %rax
    push %rax
    add $8, %rdi
    jmp *-8(%rdi)
decoy: ret
    .size split, . - split
    .section .text.unlikely, "ax"
    .type split.cold, @function
split.cold: add $8, %rdi
    call *-8(%rdi)
    lea 1f(%rip), %rax
    jmp *%rax
    .size split.cold, . - split.cold
1:  add $24, %rsp
    ret
"""
SEEN = ["ours inner outer main", "system inner outer main",
        "site 2 in inner holds 2222222222", "site 1 in outer holds 1111111111"]


def assemble(folder, coff=False, extra="", argument="rdi", ending="", edit=str, flags=()):
    text = edit("".join((COFF_FUNCTION if coff else ELF_FUNCTION).format(
        name=name, extra=extra, argument=argument) for name in ("outer", "inner")))
    triple = "x86_64-pc-windows-msvc" if coff else "x86_64-linux-gnu"
    run(tool("clang-19"), f"--target={triple}", "-c", "-xassembler", "-", "-o", folder / "two.o",
        *flags, input=text + STACK_MAP.format(flags="dr" if coff else "a") + ending)
    return folder / "two.o"


def loader(*arguments, **options):
    """It fails if a region is left after an error or after the object is destroyed."""
    return run(built("object_loader"), *arguments, **options).stdout.splitlines()


def test_sections_that_lie_far_apart_get_tables_and_sites(tmp_path):
    assert loader("run", assemble(tmp_path)) == SEEN
    without = loader("run", assemble(tmp_path), env={"BACKSTAIR_UNWINDER": 0})
    assert without[:2] == [SEEN[0], "system inner"]


def test_a_table_that_the_object_lacks_is_derived(tmp_path):
    assert loader("run", assemble(tmp_path, extra=".cfi_sections .debug_frame")) == SEEN


def test_a_block_that_was_split_off_is_not_taken_for_a_function(tmp_path):
    """Read from its own start, it would seem to have no frame, and to be called by the decoy."""
    run(tool("clang-19"), "-c", "-xassembler", "-", "-o", tmp_path / "cold.o", input=SPLIT)
    assert loader("run", tmp_path / "cold.o")[1] == "system split.cold"


def test_coff_sections_do_too(tmp_path):
    seen = loader("run", assemble(tmp_path, coff=True))
    assert (seen[0], seen[2:]) == (SEEN[0], SEEN[2:])


def without_tables(text):
    return re.sub(r"\.seh_.*", "", text)


def in_one_section_with_one_table(text):
    """The loader knows only the section's start, so `outer` calls `inner` itself."""
    head, tail = re.sub(r"\.section .*", ".text", text).split(".seh_endproc", 1)
    return head.replace("add $8, %rcx", "").replace("*-8(%rcx)", ".Lnext") + (
        ".seh_endproc\n.Lnext:" + without_tables(tail))


@pytest.mark.unsanitized
@pytest.mark.parametrize("edit", [str, without_tables, in_one_section_with_one_table])
@EACH_BUILD
def test_windows_unwinds_them(wine, tmp_path, edit):
    file = wine.path(assemble(tmp_path, coff=True, argument="rcx", edit=edit))
    assert wine.run("object_loader.exe", "run", file).stdout.splitlines() == SEEN


def regions(lines):
    return [int(line.split()[1], 16) for line in lines if line.startswith("region ")]


def test_sections_that_lie_together_share_a_region(tmp_path):
    lines = loader("describe", assemble(tmp_path), ".text.outer=0x1000", ".text.inner=0x1010")
    assert regions(lines) == [0x1000] and {"outer 15 |:0", "inner 0 |:0"} <= set(lines)
    lines = loader("describe", assemble(tmp_path), ".text.outer=0x1000", ".text.inner=0x1011")
    assert regions(lines) == [0x1000, 0x1011]


@pytest.mark.parametrize("coff", [False, True])
def test_a_discarded_section_takes_its_tables_with_it(tmp_path, coff):
    name = ".text$outer" if coff else ".text.outer"
    lines = loader("describe", assemble(tmp_path, coff), f"{name}={DISCARDED}")
    assert {line.split()[0] for line in lines} == {"region", "inner"}


def test_a_symbol_can_give_a_sections_address(tmp_path):
    lines = loader("describe", assemble(tmp_path), ".text.outer=0", "@outer=0x5000")
    assert regions(lines)[0] == 0x5000


def test_a_personality_routine_is_asked_for(tmp_path):
    file = assemble(tmp_path, extra=".cfi_personality 0, catcher")
    assert loader("describe", file) == [
        "not found: exceptions need the address of catcher, which .eh_frame refers to"]
    assert len(regions(loader("describe", file, "@catcher=0x7000"))) == 2
    assert len(regions(loader("describe", file, env={"BACKSTAIR_UNWINDER": 0}))) == 2


@pytest.mark.parametrize("coff, addresses, message", [
    (False, [".text.inner=0"], "(.text.inner) has no address"),
    (True, [".text$inner=0"], "(.text$inner) has no address"),
    (False, [".text.outer=0x1000", ".text.inner=0x100f"],
     "sections .text.outer and .text.inner overlap at 0x100f"),
    (False, [".text.outer=0x1000", ".eh_frame=0x1008"], ".text.outer and .eh_frame overlap"),
    (False, [f".text.outer={DISCARDED - 4}"], "runs past the last address"),
    (False, [".absent=0x1000"], "has 0 sections named .absent"),
    (True, [".xdata=0x1000"], "has 2 sections named .xdata")])
def test_a_wrong_address_is_named(tmp_path, coff, addresses, message):
    (line,) = loader("describe", assemble(tmp_path, coff), *addresses)
    assert message in line


def test_a_handler_needs_its_unwind_info_in_place(tmp_path):
    (line,) = loader("describe", assemble(tmp_path, coff=True, extra=".seh_handler h, @except"))
    assert "has an exception handler, so its .xdata section needs an address" in line


def test_an_unknown_relocation_is_named(tmp_path):
    (line,) = loader("describe", assemble(tmp_path, ending=".reloc 16, R_X86_64_TPOFF64, outer"))
    assert "section .llvm_stackmaps has a relocation of the unknown type 18" in line


def test_relocations_in_another_form_are_refused(tmp_path):
    run(tool("clang-19"), "-Wa,--crel,--allow-experimental-crel", "-c", "-xc", "-", "-o",
        tmp_path / "crel.o", input="void f(void) {}")
    (line,) = loader("describe", tmp_path / "crel.o")
    assert ".eh_frame holds relocations as CREL" in line


@pytest.mark.parametrize("coff", [False, True])
def test_a_cut_object_is_refused(tmp_path, coff):
    file = assemble(tmp_path, coff)
    whole = file.read_bytes()
    for size in (3, 19, 63, len(whole) // 2, len(whole) - 1):
        file.write_bytes(whole[:size])
        (line,) = loader("describe", file)
        assert line.startswith("truncated input: "), size


def test_another_cpu_and_a_linked_file_are_refused(tmp_path):
    file = assemble(tmp_path)
    whole = file.read_bytes()
    for offset, value, message in ((18, 183, "is for aarch64"), (16, 3, "not a relocatable")):
        file.write_bytes(whole[:offset] + struct.pack("<H", value) + whole[offset + 2:])
        assert message in loader("describe", file)[0]


def judge_source(file, places):
    """What llvm-symbolizer says of each (function, offset), once the object is linked."""
    linked = file.with_suffix(".so")
    if file.suffix == ".obj":
        run(tool("lld-link-19"), "/dll", "/noentry", "/nodefaultlib", "/force:unresolved",
            "/debug:dwarf", "/opt:noref,noicf", f"/out:{linked}", file)
    else:
        run(tool("ld"), "-shared", file, "-o", linked)
    rows = map(str.split, run(tool("llvm-nm-19"), "--defined-only", linked).stdout.splitlines())
    starts = {name: int(address, 16) for address, _, name in rows}
    answers = run(tool("llvm-symbolizer-19"), "--no-demangle", "--output-style=JSON", "-e", linked,
                  input="".join(f"{starts[name] + int(offset):#x}\n" for name, offset in places))
    for answer in map(json.loads, answers.stdout.splitlines()):
        frames = answer["Symbol"]
        yield [f"{f['FunctionName'] if f is not frames[-1] else ''}|"
               f"{f['FileName'] if f['Line'] else ''}:{f['Line']}" for f in frames]


@pytest.mark.parametrize("compiler, flags", [
    ("clang-19", "-gdwarf-5"), ("clang-19", "-gdwarf-5 -gdwarf64 -ffunction-sections"),
    ("clang-14", "-gdwarf-4 -ffunction-sections -fdebug-types-section"), ("clang-14", "-gdwarf-2"),
    ("clang-19", "-gline-tables-only"), ("g++", "-gdwarf-5 -ffunction-sections"),
    ("g++", "-gdwarf-3")])
def test_each_byte_has_the_lines_and_calls_that_llvm_finds(tmp_path, compiler, flags):
    file = tmp_path / "inlining.o"
    run(tool(compiler), "-O2", "-fPIC", "-fno-exceptions", *flags.split(), "-c", "inlining.cpp",
        "-o", file, cwd=HERE)
    rows = [line.split() for line in loader("describe", file) if not line.startswith("region ")]
    assert max(map(len, rows)) >= 6 and len(rows) > 100
    assert [row[2:] for row in rows] == list(judge_source(file, [row[:2] for row in rows]))


def test_dwarf_in_coff_gives_the_lines_and_calls_that_llvm_finds(tmp_path):
    file = tmp_path / "inlining.obj"
    run(tool("clang-19"), "--target=x86_64-pc-windows-msvc", "-O2", "-gdwarf", "-fno-exceptions",
        "-c", "inlining.cpp", "-o", file, cwd=HERE)
    rows = [line.split() for line in loader("describe", file) if not line.startswith("region ")]
    assert max(map(len, rows)) >= 6 and len(rows) > 100
    assert [row[2:] for row in rows] == list(judge_source(file, [row[:2] for row in rows]))


STOCK = """
declare i32 @fflush(ptr)
declare i32 @getchar()
declare i32 @printf(ptr, ...)
declare i32 @prctl(i32, ...)
declare void @llvm.experimental.stackmap(i64, i32, ...)
@ready = constant [10 x i8] c"ready %p\\0a\\00"

define internal void @holder() noinline section ".text.far" {
  call void (i64, i32, ...) @llvm.experimental.stackmap(i64 42, i32 8, i64 77)
  ret void
}

define i32 @main() {
  call void @holder()
  call i32 (i32, ...) @prctl(i32 1499557217, i64 -1)
  call i32 (ptr, ...) @printf(ptr @ready, ptr @holder)
  call i32 @fflush(ptr null)
  call i32 @getchar()
  ret i32 0
}
"""


@pytest.mark.unsanitized  # it reads a core
@pytest.mark.parametrize("engine", ["mcjit", "orc"])
def test_the_objects_in_a_stock_jits_gdb_list_are_regions(tmp_path, engine):
    (tmp_path / "stock.ll").write_text(STOCK)
    with running(tool("lli-19"), f"--jit-kind={engine}", tmp_path / "stock.ll") as process:
        holder = process.lines[-1].split()[1]
        for target in (process.pid, gcore(process.pid, tmp_path)):
            (record,) = backstair_json("stackmap", target)["records"]
            assert (record["id"], record["function"]) == ("42", "holder")
            assert int(record["address"], 16) - record["offset"] == int(holder, 16)
            listed = [(f["name"], f["address"]) for region in backstair_json("regions", target)[
                "regions"] for f in region["functions"]]
            assert listed.count(("holder", holder)) == 1 and "main" in dict(listed)
