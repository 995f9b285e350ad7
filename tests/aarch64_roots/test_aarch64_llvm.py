"""Debian's arm64 LLVM under qemu-user, through each engine."""

import re
import types

import pytest

from stackmap.test_examples import ENGINES, IN_REGISTERS, KEEP_INTERIOR, RESULT
from support import aarch64, harness

pytestmark = [pytest.mark.slow, pytest.mark.unsanitized(reason="runs under qemu-user")]
engines = pytest.mark.parametrize("engine", ENGINES)

PACKAGES = ["libllvm19", "llvm-19-dev", "libbsd0", "libedit2", "libffi8", "libicu72", "liblzma5",
            "libmd0", "libtinfo6", "libxml2", "libz3-4", "libzstd1", "zlib1g"]
ADAPTER = harness.ROOT / "adapters/llvm"
EXAMPLES = harness.ROOT / "examples/stack_maps"


@pytest.fixture(scope="module")
def llvm(tmp_path_factory):
    """The adapter is built without CMake, for which it would need an llvm-config that runs here."""
    root = aarch64.sysroot("llvm-19", *PACKAGES)
    core = aarch64.PLAIN.built("libbackstair.so")
    folder = tmp_path_factory.mktemp("llvm")
    flags = ["-D_GNU_SOURCE", "-DNDEBUG", f"-I{harness.ROOT}/include", f"-I{ADAPTER}",
             f"-isystem{root}/usr/include/llvm-19",
             f"-isystem{root}/usr/include/llvm-c-19", "-fPIC"]
    libraries = [core, f"-Wl,-rpath,{core.parent}", root / aarch64.LIBRARIES / "libLLVM.so.19.1",
                 "-Wl,--allow-shlib-undefined"]
    gcc = harness.tool("aarch64-linux-gnu-gcc")
    engine, adapter = folder / "engine.cpp", folder / "libadapter.so"
    engine.write_text("".join(f'#include "{path}"\n' for path in sorted(ADAPTER.glob("*/*.cpp"))))
    harness.run(gcc, *flags, "-fno-exceptions", "-shared", engine, *ADAPTER.glob("link/*.c"),
                *ADAPTER.glob("link/linux/*.c"), EXAMPLES / "host.c", *libraries, "-lstdc++",
                "-o", adapter, timeout=550)
    programs = {"trace": [harness.ROOT / "tests/aarch64_roots/trace.c"],
                "collector": [EXAMPLES / "collector.c", EXAMPLES / "language.c"]}
    for name, sources in programs.items():
        harness.run(gcc, *flags, *sources, adapter, *libraries, "-o", folder / name)
    return types.SimpleNamespace(
        run=lambda name, *options: aarch64.run(folder / name, *options, roots=[root]).stdout)


@engines
def test_a_trace_from_a_patchpoint(llvm, engine):
    assert llvm.run("trace", engine).split() == [
        "site=7", "value=1001", "inner", "outer", "main", "end_of_stack", "result=3003"]


@engines
def test_a_moving_collector(llvm, engine):
    result, summary = llvm.run("collector", engine, "--stress", *KEEP_INTERIOR,
                               *IN_REGISTERS).splitlines()
    assert result == f"result {RESULT}"
    collections, roots, registers, interior = map(int, re.findall(r"\d+", summary))
    assert collections > 1000 and roots > collections and registers > 0 and interior > 0
