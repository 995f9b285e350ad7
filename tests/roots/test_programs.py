"""Live values, hooks and roots, by programs that check themselves, on Linux and under Wine."""

import platform
import re

import pytest

from support import harness
from support.wine import EACH_BUILD

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="x86-64 code")

ROOTS = ["this_thread", "without_moving", "parked_thread", "own_fiber", "one_call", "errors",
         "not_loaded"]
CASES = {
    "values": ["anyreg_values", "wide_vectors", "shadows", "patched_statepoint",
               "call_inside_patchpoint", "unloading"],
    "trampoline": ["preserves", "exposes", "unwinds"],
    "roots_O0": ROOTS,
    "roots_O2": ROOTS,
    "roots_registers": ROOTS,
}
LINUX_ONLY = {"roots": ["ucontext_fiber"]}


def check(program, cases, output):
    assert sorted(re.findall(r"(\w+) passed", output)) == sorted(cases)
    if program.startswith("roots"):
        in_registers = int(re.search(r"(\d+) locations in registers", output)[1])
        assert (in_registers > 0) == (program == "roots_registers")


@pytest.mark.parametrize("program", CASES)
def test_on_linux(program):
    cases = CASES[program] + LINUX_ONLY.get(program.split("_")[0], [])
    check(program, cases, harness.run(harness.built(f"stackmap_{program}"), *cases).stdout)


@pytest.mark.parametrize("how", ["through the loader", "without section headers",
                                 pytest.param("after the first thread",
                                              marks=pytest.mark.unsanitized)])
def test_roots_are_found_without_the_files_help(how, tmp_path):
    program, cases = harness.built("stackmap_roots_O2"), ["this_thread", "not_loaded"]
    if how == "through the loader":
        headers = harness.run(harness.tool("readelf"), "-l", program).stdout
        command = [re.search(r"interpreter: (.*)\]", headers)[1], program]
    elif how == "after the first thread":
        command = ["env", "FIRST_THREAD_EXITS=1", program]
    else:
        command = [tmp_path / "bare"]
        harness.run(harness.tool("llvm-objcopy-19"), "--strip-sections", program, *command)
    check("roots_O2", cases, harness.run(*command, *cases).stdout)


@pytest.mark.slow
@pytest.mark.unsanitized(reason="runs under Wine")
@pytest.mark.parametrize("program", CASES)
@EACH_BUILD
def test_under_wine(wine, program):
    check(program, CASES[program], wine.run(f"stackmap_{program}.exe", *CASES[program]).stdout)
