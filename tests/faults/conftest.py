import pytest

from kernel.toy import Build, Toy
from support import harness
from symbol.stacks import NEST, PROGRAMS, blocked, compile_program


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """A kernel whose types must come from its vmlinux."""
    harness.built("libbackstair-kernel.so")
    return Toy(Build(tmp_path_factory.mktemp("toy"), "x86_64")).add_kallsyms()


@pytest.fixture(scope="session")
def nest(tmp_path_factory):
    """A program whose lines are in a compressed debug file, which needs one of dwz's in turn."""
    folder = tmp_path_factory.mktemp("nest")
    for name, level in ("nest", "-O2"), ("twin", "-O1"):
        compile_program(NEST, folder / name, "-g", level, "-fno-ipa-cp", "-fno-ipa-sra")
    objcopy = harness.tool("objcopy")
    for command in ([harness.tool("dwz"), "-m", "shared", "-r", "nest", "twin"],
                    [objcopy, "--only-keep-debug", "--compress-debug-sections", "nest", "lines"],
                    [objcopy, "--strip-all", "--add-gnu-debuglink=lines", "nest"]):
        harness.run(*command, cwd=folder)
    with blocked(folder / "nest") as process:
        process.folder, process.core = folder, harness.gcore(process.pid, folder)
        yield process


@pytest.fixture(scope="session")
def foreign_jit(tmp_path_factory):
    """A JIT that names its two functions in a perf map."""
    folder = tmp_path_factory.mktemp("foreign")
    with blocked(compile_program(PROGRAMS / "foreign_jit.c", folder / "jit")) as process:
        outer, inner = process.lines[-1].split()[1:]
        process.perf_map = folder / f"perf-{process.pid}.map"
        process.perf_map.write_text(f"{outer} f outer\n{inner} 8 inner\n")
        yield process
