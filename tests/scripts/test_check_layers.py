"""scripts/check-layers on each build of the core, and on small trees that break its rules."""

import pytest

from support import aarch64, wine
from support.harness import BUILD, ROOT, run, tool

pytestmark = pytest.mark.unsanitized(reason="the same sources")
CHECK = ROOT / "scripts/check-layers"
COMPILERS = {"linux": ["-DCMAKE_C_COMPILER=gcc"],
             "windows": ["--toolchain", ROOT / "cmake/toolchains/mingw.cmake"],
             "aarch64": ["--toolchain", ROOT / "cmake/toolchains/aarch64.cmake"]}


def test_this_build():
    run(CHECK, "--build", BUILD)


@pytest.mark.slow
@pytest.mark.parametrize("build, library", [(wine.GCC, "backstair.exe"),
                                            (aarch64.PLAIN, "libbackstair.so")],
                         ids=["windows", "aarch64"])
def test_a_cross_build(build, library):
    build.built(library)
    run(CHECK, "--build", build.folder)


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")


def problems(*arguments):
    return run(CHECK, *arguments, status=1).stderr.splitlines()


@pytest.mark.parametrize("host, compiler", [
    ("linux", "gcc"), ("windows", "x86_64-w64-mingw32-g++"), ("aarch64", "aarch64-linux-gnu-g++")])
def test_a_use_that_needs_no_include_is_caught(tmp_path, host, compiler):
    tool(compiler)
    write(tmp_path, {
        "CMakeLists.txt": "cmake_minimum_required(VERSION 3.21)\nproject(toy C ASM)\n"
                          "add_subdirectory(src)",
        "src/CMakeLists.txt": "add_library(backstair_objects OBJECT base/low.c os/up.S "
                              "format/beside.c image/high.c unwind/top.c)",
        "src/base/low.c": "int low(void) { return 1; }",
        "src/os/up.S": ".data\n.quad top",
        "src/format/beside.c": "int high(void);\nint beside(void) { return high(); }",
        "src/image/high.c": "int low(void);\nint high(void) { return low(); }",
        "src/unwind/top.c": "int high(void);\nint top(void) { return high(); }"})
    build = tmp_path / "build"
    run(tool("cmake"), "-S", tmp_path, "-B", build, "-GNinja", *COMPILERS[host])
    assert "build it first" in problems(tmp_path, "--build", build)[0]
    run(tool("ninja"), "-C", build)
    run(CHECK, tmp_path)
    sideways = "src/format/beside.c: format may not use high of src/image/high.c"
    assert problems(tmp_path, "--build", build) == [
        sideways, "src/os/up.S: os may not use top of src/unwind/top.c"]
    (tmp_path / "src/os/up.S").unlink()
    assert problems(tmp_path, "--build", build) == [sideways], "a stale object does not count"


@pytest.mark.parametrize("name, text, problem", [
    ("src/os/a.c", '#include "unwind/walker.h"', "os may not include unwind/walker.h"),
    ("src/os/a.c", '#include "../base/a.h"', "os may not include ../base/a.h"),
    ("src/target/a.c", '#include "space/space.h"',
     "a built-in target may use only what a user's can, not space/space.h"),
    ("src/new/a.c", "", "src/new has no level"),
    ("src/jit/a.c", "#ifdef _WIN32", "host conditions belong in src/os"),
    ("src/jit/a.c", "BKS_X86_RSP", "ask the CPU's table in place of `BKS_X86_RSP`"),
    ("src/os/a.c", "#ifdef __aarch64__", "ask the CPU's table in place of `__aarch64__`"),
    ("src/format/orc/a.c", "BKS_X86_RSP; arch != BKS_ARCH_X86_64",
     "ask the CPU's table in place of `!= BKS_ARCH_X86_64`"),
    ("tools/a.c", '#include "unwind/walker.h"', "unwind/walker.h is not a public header"),
    ("examples/a.c", '#include "base/a.h"', "base/a.h is not a public header")])
def test_a_wrong_source_is_caught(tmp_path, name, text, problem):
    write(tmp_path, {"src/base/a.h": "", "src/unwind/walker.h": '#include "base/a.h"',
                     "adapters/a.c": '#include "base/a.h"'})
    run(CHECK, tmp_path)
    write(tmp_path, {name: text})
    assert problems(tmp_path) == [f"{name}: {problem}"]
