"""The manual's code compiles, and its programs print what it says that they do."""

import functools
import platform
import re

import pytest

from docs.pages import PAGES, README, made_up
from support.harness import BUILD, ROOT, built, run, tool

# The blocks are built as a user builds them, without sanitizers.
pytestmark = [pytest.mark.unsanitized,
              pytest.mark.skipif(platform.machine() != "x86_64", reason="x86-64 code")]

COMPILERS = {"c": ("gcc", "-std=gnu11"), "cpp": ("g++", "-std=gnu++17")}
OTHER_LANGUAGES = {"", "text", "output", "sh", "console", "json", "cmake"}
ADAPTERS = ("llvm", "libdw", "kernel")
LOOKS_LIKE_C = re.compile(r"^\s*(#\s*include\b|(typedef|struct) .*[{;]$|.*\w\(.*\);\s*(/[*/].*)?$)",
                          re.M)
CODE = [block for page in PAGES for block in page.blocks if block.language in COMPILERS]


def is_program(block):
    return block.language in COMPILERS and bool(re.search(r"\bmain\(", block.text))


def uncovered(page):
    """Whatever test_block_compiles_and_runs would pass over."""
    found = [f"{page}: code outside a fence" for _ in LOOKS_LIKE_C.finditer(page.prose)]
    for before, block in zip([None, *page.blocks], page.blocks):
        if block.language in COMPILERS:
            continue
        if block.language not in OTHER_LANGUAGES or LOOKS_LIKE_C.search(block.text):
            found.append(f"{block}: mark it as c or cpp")
        if block.language == "output" and not (before and is_program(before)):
            found.append(f"{block}: no program comes before this output")
    return found


def shows(expected, actual):
    """Any hexadecimal number matches another, and ... matches anything."""
    def masked(text):
        return re.sub(r"\b0x[0-9a-f]+\b", "0x", text)
    pattern = re.escape(masked(expected)).replace(re.escape("...\n"), r"(?:.*\n)*")
    return bool(re.fullmatch(pattern.replace(re.escape("..."), ".*"), masked(actual)))


@functools.cache
def llvm_flags(*options):
    """From the LLVM that this build's adapter uses."""
    built("libbackstair-llvm.so")
    cache = (BUILD / "CMakeCache.txt").read_text()
    config = re.search(r"^BKS_LLVM_CONFIG:\w+=(.*)", cache, re.M)[1]
    release = re.search(r"^BKS_LLVM_RELEASES:\w+=(\d+)", cache, re.M)[1]
    return run(tool(config or f"llvm-config-{release}"), *options).stdout.split()


def compile_block(block, folder):
    """Returns the object file."""
    compiler, standard = COMPILERS[block.language]
    if block.page.startswith("windows"):
        compiler = f"x86_64-w64-mingw32-{compiler}"
    # Debug information for LLVM's headers is slow to write, and no page shows it.
    flags = ["-isystem", *llvm_flags("--includedir")] if "#include <llvm" in block.text else ["-g"]
    source = folder / f"block.{block.language}"
    source.write_text(block.text)
    run(tool(compiler), standard, "-Wall", "-Wextra", "-Werror", "-I", ROOT / "include", *flags,
        "-c", source, "-o", folder / "block.o")
    return folder / "block.o"


def link(block, folder, *more):
    libraries = [built(f"libbackstair-{name}.so") for name in ADAPTERS
                 if f"<backstair/{name}.h>" in block.text]
    if "#include <llvm" in block.text:
        libraries += llvm_flags("--libfiles")
    run(tool(COMPILERS[block.language][0]), compile_block(block, folder), *more, *libraries,
        built("libbackstair.so"), f"-Wl,-rpath,{BUILD / 'lib'}", "-o", folder / "program")
    return folder / "program"


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_no_code_escapes(page):
    assert not uncovered(page)


@pytest.mark.parametrize("text", [
    "```\nbks_backtrace(frames, 64);\n```\n", "```c++\nint x\n```\n", "    #include <stdio.h>\n",
    "~~~text\nf(); /* why */\n~~~\n", "```c\nint f(void);\n```\n```output\n1\n```\n"])
def test_code_that_would_escape_is_noticed(text):
    assert uncovered(made_up(text))


@pytest.mark.parametrize("block", CODE, ids=str)
def test_block_compiles_and_runs(block, tmp_path):
    if not is_program(block):
        compile_block(block, tmp_path)
        return
    done = run(link(block, tmp_path), cwd=tmp_path)
    printed = done.stdout + done.stderr
    assert block.output is None or shows(block.output, printed), printed


def test_other_output_is_noticed():
    assert shows("a 0x1 (...)\n...\nz\n", "a 0x2f (b)\nc\nd\nz\n")
    assert not shows("a 0x1 (...)\nz\n", "a 0x2f (b)\nc (d)\nz\n")
    assert not shows("a\n...\nz\n", "a\nz\nb\n")


def changed(block, old, new):
    text, count = re.subn(old, new, block.text)
    assert count == 1
    return made_up(f"```c\n{text}```\n").blocks[0]


def test_a_custom_target_without_the_registry_stops_at_jit_code(tmp_path):
    [block] = [block for block in CODE if block.page == "custom-targets.md" and is_program(block)]
    program = link(changed(block, r".*bks_target_add_registry.*", ""), tmp_path)
    assert run(program).stdout == "take_sample\n??\nno_module\n"


def gdb_trace(block, folder):
    """What gdb makes of examples/llvm/orders.c on the JIT that `block` creates."""
    run(tool("clang-14"), "-O2", "-g", "-c", "-emit-llvm", "orders.c", "-o", folder / "orders.bc",
        cwd=ROOT / "examples/llvm")
    run(tool("gcc"), "-g", "-isystem", *llvm_flags("--includedir"), "-c", "runtime.c",
        "-o", folder / "runtime.o", cwd=ROOT / "tests/docs")
    done = run(tool("gdb"), "-nx", "-batch", "-ex", "set print frame-arguments none", "-ex", "run",
               "-ex", "backtrace", "--args", link(block, folder, folder / "runtime.o"),
               folder / "orders.bc")
    assert "SIGFPE" in done.stdout
    return "".join(re.findall(r"^#.*\n", done.stdout, re.M))


def test_the_readmes_traces_are_real(tmp_path):
    [integration] = [block for block in README.blocks if block.language == "c"]
    before, after = [block.text for block in README.blocks if block.text.startswith("#0")]
    without = gdb_trace(changed(integration, r"bks_llvm_attach_lljit\(.*?\)", "BKS_OK"), tmp_path)
    assert shows(before, without) and "report" not in without, without
    attached = gdb_trace(integration, tmp_path)
    assert shows(after, attached), attached
