"""Real LLVM under Wine, judged by Windows's own unwinders. wine/shim.h says how."""

import pathlib

import pytest

from llvm.jit_programs import NEWEST, PROGRAMS
from support import harness

pytestmark = pytest.mark.unsanitized  # Wine cannot load a sanitized library

BACKINGS = {"dual": 0, "pages": 1, "dll": 2}
CASES = ["virtual_unwind", "stack_walk", "exception", "long_jump"]


def build_shim(folder):
    def ask(question):
        return harness.run(harness.tool(f"llvm-config-{NEWEST}"), question).stdout.strip()

    here, root = pathlib.Path(__file__).parent / "wine", harness.ROOT
    sources = [here / "shim.c", root / "tools/lli/engine.c"]
    includes = [ask("--includedir"), root / "include", root / "adapters/llvm", root / "tools/lli"]
    harness.run(harness.tool("gcc"), "-c", "-fPIC", "-Wno-deprecated-declarations", *sources,
                *(f"-I{path}" for path in includes), cwd=folder)
    harness.run(harness.tool("winegcc"), "-m64", "-shared", "shim.o", "engine.o",
                here / "shim.spec", "-o", "shim.dll", harness.built("libbackstair-llvm.a"),
                f"-L{ask('--libdir')}", f"-lLLVM-{NEWEST}", "-lstdc++", cwd=folder)
    return (folder / "shim.dll.so").rename(folder / "shim.dll")


@pytest.fixture(scope="module")
def host(wine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wine")
    shim = build_shim(folder)
    modules = {}
    for source in PROGRAMS.glob("windows_*"):
        module = modules[source.stem.removeprefix("windows_")] = folder / f"{source.stem}.bc"
        harness.run(harness.tool("clang-19"), "--target=x86_64-pc-windows-msvc", "-O2", "-g",
                    "-gcodeview", "-c", "-emit-llvm", source, "-o", module)

    def run(case, engine="mcjit", backing="dual", outer="outer", env=None, **options):
        return wine.run("llvm_host.exe", case, engine, BACKINGS[backing], wine.path(shim),
                        modules["inner"], modules[outer],
                        env={"TMP": wine.path(folder), **(env or {})}, **options)

    return run


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("engine, backing",
                         [("mcjit", "dual"), ("mcjit", "dll"), ("orc-rtdyld", "pages")])
def test_windows_unwinds_through_jit_frames(host, case, engine, backing):
    done = host(case, engine, backing)
    assert (done.stdout.split(), done.stderr) == (["loaded", "passed"], "")


@pytest.mark.parametrize("case", CASES)
def test_it_does_not_without_function_tables(host, case):
    done = host(case, env={"BACKSTAIR_UNWINDER": 0}, status=None)
    assert done.stdout.split() == ["loaded"] and done.returncode != 0
    assert "wrong frame" in done.stderr or case in ("exception", "long_jump")


def test_jit_code_throws_and_catches_by_type_in_a_dll(host):
    assert host("typed_catch", backing="dll", outer="typed").stdout.split() == ["loaded", "passed"]


def line_with(name, text):
    lines = (PROGRAMS / name).read_text().splitlines()
    return next(n for n, line in enumerate(lines, 1) if text in line)


@pytest.mark.parametrize("backing", ["dual", "dll"])
def test_our_own_trace_names_lines_stack_map_and_release(host, backing):
    calls = [("in_comdat", "windows_inner.c", "t->action(t)"),
             ("local", "windows_inner.c", "return in_comdat(t)"),
             ("inner", "windows_inner.c", "return local(t)"),
             ("outer", "windows_outer.c", "= inner(t)")]
    assert host("describe", backing=backing).stdout.split() == [
        "loaded", *(f"{function}:{line_with(*place)}" for function, *place in calls), "passed"]


def test_jitlink_is_refused_for_coff(host):
    assert "use BKS_LLVM_RUNTIME_DYLD" in host("describe", "orc-jitlink", status=1).stderr
