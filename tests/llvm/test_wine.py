"""Real LLVM under Wine, judged by Windows's own unwinders. wine/shim.h says how."""

import json
import re
import shutil

import pytest

from llvm.jit_programs import NEWEST, PROGRAMS
from support import harness
from support.wine import EACH_BUILD, CrossBuild

pytestmark = pytest.mark.unsanitized  # Wine cannot load a sanitized library

BACKINGS = {"dual": 0, "pages": 1, "dll": 2}
NO_TABLES = ["-fno-unwind-tables", "-fno-asynchronous-unwind-tables"]
CASES = ["virtual_unwind", "stack_walk", "exception", "long_jump"]
# These "engines" have only LLVM's C API and bks_object_load(), and are named for their code models.
C_API = ["large", "small"]
VARIANTS = {"bare": ("inner.c", *NO_TABLES), "bare_linking": ("linking.c", *NO_TABLES),
            "mixed": ("inner.c", *NO_TABLES), "plain_inner": ("inner.c", "-O0"),
            "plain_outer": ("outer.c", "-O0"),
            "dwarf_inner": ("inner.c", "-O0", "-gdwarf")}


def link_winelib(folder, name, *inputs):
    libraries = harness.run(harness.tool(f"llvm-config-{NEWEST}"), "--libdir").stdout.strip()
    harness.run(harness.tool("winegcc"), "-m64", "-shared", *inputs, f"-L{libraries}",
                f"-lLLVM-{NEWEST}", "-lstdc++", "-o", name, cwd=folder)
    return (folder / f"{name}.so").rename(folder / name)


def build_shim(folder):
    return link_winelib(folder, "shim.dll", PROGRAMS.parent / "wine/shim.spec",
                        harness.built("libllvm_shim.a"), harness.built("libbackstair-llvm.a"),
                        harness.built("libbackstair_private.a"))


@pytest.fixture(scope="module")
def llvm_c(tmp_path_factory):
    """The folder of an LLVM-C.dll that passes each call on to libLLVM. Every argument is an integer
    or a pointer, and passing too many does no harm."""
    folder = tmp_path_factory.mktemp("llvm-c")
    names = re.findall(r"^ +(\w+)", (PROGRAMS.parent / "wine/LLVM-C.def").read_text(), re.M)
    (folder / "llvm-c.spec").write_text("".join(f"@ stdcall {n}() pass_{n}\n" for n in names))
    (folder / "pass.c").write_text("".join(
        f"long {name}(); __attribute__((ms_abi)) long pass_{name}(long a, long b, long c, long d, "
        f"long e, long f, long g) {{ return {name}(a, b, c, d, e, f, g); }}\n" for name in names))
    return link_winelib(folder, "llvm-c.dll", "llvm-c.spec", "pass.c").parent


def compile_module(source, module, *flags):
    codeview = [] if "-gdwarf" in flags else ["-gcodeview"]
    harness.run(harness.tool("clang-19"), "--target=x86_64-pc-windows-msvc", "-O2", "-g",
                *codeview, *flags, "-S", "-emit-llvm", source, "-o", module)
    return module


class Host:
    def __init__(self, wine, folder, llvm_c):
        self.wine, self.folder, self.llvm_c = wine, folder, llvm_c
        self.shim = build_shim(folder)

    def module(self, name):
        path = self.folder / f"{name}.ll"
        if not path.exists():
            source, *flags = VARIANTS.get(name) or PROGRAMS.glob(f"windows/{name}.*")
            compile_module(PROGRAMS / "windows" / source, path, *flags)
            if name == "mixed":
                path.write_text(re.sub(r"(define .*@local\(.*\).*) (#\d+)", r"\1 uwtable \2",
                                       path.read_text()))
                assert "uwtable" in path.read_text()
        return path

    def words(self, case, engine="mcjit", backing="dual", inner="inner", outer="outer"):
        return ("llvm_c_host.exe" if engine in C_API else "llvm_host.exe", case, engine,
                BACKINGS[backing], self.wine.path(self.shim), self.module(inner),
                self.module(outer))

    def environment(self, files):
        return {"JIT_FOLDER": self.wine.path(files), "WINEPATH": self.wine.path(self.llvm_c)}

    def __call__(self, *choices, env=None, status=0, files=None, **named):
        return self.wine.run(*self.words(*choices, **named), status=status,
                             env={**self.environment(files or self.folder), **(env or {})})


@pytest.fixture(scope="module")
def host(wine, tmp_path_factory, llvm_c):
    return Host(wine, tmp_path_factory.mktemp("wine"), llvm_c)


def assert_passes(done):
    assert (done.stdout.split(), done.stderr) == (["loaded", "passed"], "")


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("engine, backing", [
    ("mcjit", "dual"), ("mcjit", "dll"), ("orc-rtdyld", "pages"), ("large", "dual"),
    ("small", "dll")])
def test_windows_unwinds_through_jit_frames(host, case, engine, backing):
    assert_passes(host(case, engine, backing))


@pytest.mark.parametrize("case, engine, backing, inner", [
    ("virtual_unwind", "mcjit", "dual", "bare"), ("exception", "mcjit", "dll", "bare"),
    ("virtual_unwind", "mcjit", "dual", "mixed"), ("exception", "mcjit", "dll", "mixed"),
    ("virtual_unwind", "large", "pages", "bare"), ("exception", "small", "dll", "mixed")])
def test_tables_that_llvm_left_out_are_derived(host, case, engine, backing, inner):
    assert_passes(host(case, engine, backing, inner=inner))


@pytest.mark.parametrize("outer", ["linking", "bare_linking"])
@pytest.mark.parametrize("engine", C_API)
def test_each_kind_of_reference_is_linked_far_from_the_host(host, engine, outer):
    assert_passes(host("virtual_unwind", engine, "dll", outer=outer))


@pytest.mark.parametrize("case, engine", [*((case, "mcjit") for case in CASES),
                                          ("virtual_unwind", "large"), ("exception", "large")])
def test_it_does_not_without_function_tables(host, case, engine):
    done = host(case, engine, env={"BACKSTAIR_UNWINDER": 0}, status=None)
    assert done.stdout.split() == ["loaded"] and done.returncode != 0
    assert "wrong frame" in done.stderr or case in ("exception", "long_jump")


@pytest.mark.parametrize("engine", ["mcjit", "large"])
def test_jit_code_throws_and_catches_by_type_in_a_dll(host, engine):
    assert_passes(host("typed_catch", engine, "dll", outer="typed"))


def line_with(name, text):
    lines = (PROGRAMS / "windows" / name).read_text().splitlines()
    return next(n for n, line in enumerate(lines, 1) if text in line)


CALLS = [(function, file, line_with(file, text)) for function, file, text in [
    ("in_comdat", "inner.c", "t->action(t)"), ("local", "inner.c", "return in_comdat(t)"),
    ("inner", "inner.c", "return local(t)"), ("outer", "outer.c", "= inner(t)")]]
PLACES = [f"{function}:{line}" for function, _, line in CALLS]


@pytest.mark.parametrize("backing", ["dual", "dll"])
@pytest.mark.parametrize("engine", ["mcjit", "large"])
def test_our_own_trace_names_lines_stack_map_and_release(host, engine, backing, tmp_path):
    done = host("describe", engine, backing, files=tmp_path)
    assert done.stdout.split() == ["loaded", *PLACES, "passed"] and not list(tmp_path.iterdir())


def ask_dbghelp(host, engine, inner, backing="dll"):
    """The places of the JIT's frames, whether each has its variables, and the diagnostics."""
    done = host("ask_dbghelp", engine, backing, inner=inner, outer="plain_outer")
    frames = [line.split(",") for line in done.stdout.split()[1:-1]]
    return ([place for place, *_ in frames], [{"t", "zeros"} <= set(frame) for frame in frames],
            done.stderr)


def test_dbghelp_reads_what_the_c_api_compiled(host):
    assert ask_dbghelp(host, "large", "plain_inner") == (PLACES, [True] * 4, "")
    assert ask_dbghelp(host, "large", "plain_inner", "dual") == (["?:0"] * 4, [False] * 4, "")


@pytest.mark.parametrize("engine", ["mcjit", "orc-rtdyld"])
def test_the_adapter_asks_for_codeview(host, engine):
    assert "CodeView" not in host.module("dwarf_inner").read_text()
    assert ask_dbghelp(host, engine, "dwarf_inner") == (PLACES, [True] * 4, "")


def test_an_object_with_dwarf_keeps_its_lines_and_the_user_is_told(host):
    places, variables, diagnostics = ask_dbghelp(host, "large", "dwarf_inner")
    assert (places, variables) == (PLACES, [False, False, False, True])
    assert re.fullmatch(r'diagnostic: .*inner.c has DWARF and no CodeView.*"CodeView" to 1.*\n',
                        diagnostics)
    for backing in ("dual", "dll"):
        assert host("describe", "large", backing, inner="dwarf_inner").stdout.split()[1:5] == PLACES


def assert_exact_frames(report, returns):
    frames = next(thread["frames"] for thread in report["threads"]
                  if any(frame["jit"] for frame in thread["frames"]))
    first = next(index for index, frame in enumerate(frames) if frame["jit"])
    frames = frames[first:first + len(returns)]
    assert [(int(frame["pc"], 16), frame["guessed"]) for frame in frames] == [
        (int(address, 16), False) for address in returns]
    assert [f"{frame['function']}:{frame['line']}" for frame in frames[:-1]] == PLACES


def test_readers_outside_see_what_the_c_api_compiled(wine, host, tmp_path):
    words = host.words("park", "large", "dll", "plain_inner", "plain_outer")
    wine.built("backstair.exe")
    with wine.running(*words, env=host.environment(tmp_path), cwd=tmp_path) as process:
        _, pid, *returns = process.lines[-1].split()
        live = wine.run("backstair.exe", "stack", pid, "--json").stdout
        process.stdin.close()
        assert process.wait(300) == 3
    assert_exact_frames(json.loads(live), returns)
    folders = [tmp_path, wine.built(words[0]).parent]
    assert_exact_frames(harness.backstair_json(
        "stack", tmp_path / "crash.dmp", *(f"--search={folder}" for folder in folders)), returns)

    commands = [f"settings set target.exec-search-paths {folders[0]} {folders[1]}",
                "target create --core crash.dmp", "bt", "frame select 2", "frame variable t->count",
                "frame select 4", "frame variable result"]
    output = harness.run(harness.tool("lldb-19"), "-x", "-b", cwd=tmp_path,
                         *(word for command in commands for word in ("-o", command))).stdout
    listed = re.findall(r"frame #\d: (\w+) jit_\w+.dll`(\w+).* at (\w+.c):(\d+)",
                        output.split("frame select")[0])
    assert [(int(pc, 16), name, file, int(line)) for pc, name, file, line in listed] == [
        (int(pc, 16), *call) for pc, call in zip(returns, CALLS)]
    assert "t->count = 4" in output and "result = 0" in output


@EACH_BUILD
def test_the_example_for_the_c_api(wine, llvm_c, tmp_path):
    """Its module has no CodeView flag."""
    source = harness.ROOT / "examples/llvm_c/script.c"
    module = compile_module(source, tmp_path / "script.ll", "-O0", "-gdwarf")
    done = wine.run("llvm_c_example.exe", module, env={"WINEPATH": wine.path(llvm_c)})
    assert done.stdout == "run() = 42\n" and "CodeView" not in done.stderr
    assert re.findall(r"^#\d+ +\S+ (\w+)\S* \(.*script.c\) \[jit\]", done.stderr, re.M) == [
        "twice", "run"]
    assert "ntdll.dll" in done.stderr.splitlines()[-1]


def test_jitlink_is_refused_for_coff(host):
    assert "use BKS_LLVM_RUNTIME_DYLD" in host("describe", "orc-jitlink", status=1).stderr


@pytest.mark.long
def test_on_windows_the_adapter_is_a_static_library(tmp_path):
    """There is no LLVM for Windows to link, but its headers let the C++ half be compiled."""
    compilers = [f"-DCMAKE_{language}_COMPILER={harness.tool(f'x86_64-w64-mingw32-{name}-posix')}"
                 for language, name in (("C", "gcc"), ("CXX", "g++"))]
    # The one header that LLVM's own build writes for its system.
    config = tmp_path / "include/llvm/Config/llvm-config.h"
    config.parent.mkdir(parents=True)
    config.write_text("#pragma GCC system_header\n#include_next <llvm/Config/llvm-config.h>\n"
                      "#undef LLVM_ON_UNIX\n")
    build = CrossBuild("mingw", *compilers, "-DBKS_BUILD_TESTS=OFF", "-DBKS_BUILD_EXAMPLES=OFF",
                       "-DCMAKE_BUILD_TYPE=None", f"-DCMAKE_CXX_FLAGS=-I{tmp_path}/include",
                       f"-DBKS_LLVM_CONFIG={shutil.which(f'llvm-config-{NEWEST}')}")
    build.folder = tmp_path / "build"
    build.built("backstair.exe")
    harness.run(harness.tool("ninja"), "-C", build.folder, timeout=550)
    harness.run(harness.tool("cmake"), "--install", build.folder, "--prefix", tmp_path / "prefix")
    assert [path.name for path in (tmp_path / "prefix").rglob("*backstair-llvm*")
            if path.suffix not in (".pc", ".cmake")] == ["libbackstair-llvm.a"]
    targets = (tmp_path / "prefix/lib/cmake/backstair/backstair-llvm-targets.cmake").read_text()
    assert re.search(r'backstair::llvm PROPERTIES\s+INTERFACE_LINK_LIBRARIES '
                     r'"backstair::llvm_static;.*LLVM', targets)
    sections = harness.run(harness.tool("llvm-readobj-19"), "--coff-directives",
                           tmp_path / "prefix/lib/libbackstair-llvm.a").stdout
    assert "export" not in sections.lower()
