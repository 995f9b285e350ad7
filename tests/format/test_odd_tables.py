"""Tables that compilers seldom write, as real linkers index them, with libgcc as the judge."""

import pathlib
import platform

import pytest

from support import harness

HERE = pathlib.Path(__file__).parent
pytestmark = [pytest.mark.unsanitized,
              pytest.mark.skipif(platform.machine() != "x86_64", reason="x86-64 assembly")]


def build(folder, *options):
    library = harness.built("libbackstair.so")
    harness.run(harness.tool("gcc"), "-O1", "-D_GNU_SOURCE", "-rdynamic", *options,
                f"-I{harness.ROOT}/include", HERE / "odd_tables.c", HERE / "odd_tables_x86_64.S",
                library, f"-Wl,-rpath,{library.parent}", "-o", folder / "odd")
    return folder / "odd"


def traces(program, function):
    libgcc, ours, stop = harness.run(program, function).stdout.splitlines()
    assert stop == "end_of_stack"
    return libgcc.split(), ours.split()


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return build(tmp_path_factory.mktemp("odd"))


@pytest.mark.parametrize("function", ["never_restores", "same_sp", "undefined_sp"])
def test_we_cross_what_libgcc_crosses(program, function):
    libgcc, ours = traces(program, function)
    assert ours == libgcc and len(ours) > 3


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld"])
def test_an_empty_function_hides_no_table(program, tmp_path, linker):
    """libgcc itself may stop there, so it judges the program that lacks the empty function."""
    harness.tool(f"ld.{linker}")
    expected, _ = traces(program, "after_nothing")
    _, ours = traces(build(tmp_path, "-DEMPTY", f"-fuse-ld={linker}"), "after_nothing")
    assert (ours[0], len(ours)) == (expected[0], len(expected))
