import pathlib
import shutil

import pytest

from support import aarch64
from support.harness import ROOT, run, tool

HERE = pathlib.Path(__file__).parent


@pytest.fixture(scope="session")
def arm_programs(tmp_path_factory):
    """A folder with the library, the command, the example, their inputs and the tests' host."""
    folder = tmp_path_factory.mktemp("aarch64_jit")
    command = aarch64.PLAIN.built("backstair")
    library = aarch64.SIGNED.built("libbackstair.so")
    for path in [command, *library.parent.glob("libbackstair.so*"),
                 library.with_name("libbackstair-gdb.so.1"),
                 ROOT / "examples/expression/demo.expr", ROOT / "tests/publish/stack.expr"]:
        shutil.copy(path, folder)
    example = ROOT / "examples/expression"
    gcc = [tool("aarch64-linux-gnu-gcc"), *aarch64.SIGNED.flags.split(), f"-I{ROOT}/include"]
    compiler = ["parse", "compile", "emit_aarch64"]
    run(*gcc, "-c", *(example / f"{name}.c" for name in compiler), cwd=folder)
    link = [*(f"{name}.o" for name in compiler), "-L.", "-lbackstair", "-Wl,-rpath,$ORIGIN"]
    run(*gcc, "-o", "example", example / "main.c", *link, cwd=folder)
    run(*gcc, "-D_GNU_SOURCE", "-o", "host", HERE / "host_aarch64.c",
        ROOT / "tests/support/thrower.cpp", *link, "-lstdc++", cwd=folder)
    return folder
