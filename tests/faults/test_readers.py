"""Each target's open and first use, while memory, mappings and descriptors run out."""

import re

import pytest

from kernel.toy import Toy, flatten
from support import harness
from support.faults import COSTLY_TO_SANITIZE, starve
from symbol.stacks import blocked

pytestmark = pytest.mark.slow

# libdw 0.188 itself leaks or crashes when some of its small allocations fail.
WITH_LIBDW = "large"


@pytest.mark.unsanitized  # A core of a sanitized program spans terabytes.
def test_a_jit_alive_in_a_core_and_behind_custom_accessors(tmp_path):
    with blocked(harness.built("faults_subject")) as process:
        core = harness.gcore(process.pid, tmp_path)
        for kind, operand in ("process", process.pid), ("core", core):
            report = starve(kind, operand, in_libraries=None)
            for fact in "is whole", "is generated", "site 7 in generated", "is wait_for_input":
                assert fact in report
        process.stdin.write(b"\n")
        assert process.wait(60) == 0
    assert "is whole" in starve("custom", core, in_libraries=None)


@pytest.mark.unsanitized  # The programs are cross-built.
def test_a_process_on_windows(wine):
    with wine.running("windows_debuggee.exe") as process:
        report = wine.run("starved_readers.exe", process.lines[1].split()[1], timeout=500).stdout
        assert "wörker" in report and "generated" in report and "end_of_stack" in report
        assert int(re.search(r"complaints (\d+)", report)[1]) > 50
        process.stdin.close()  # A process that was left suspended would not see this.
        assert process.wait(60) == 0


def test_debug_files(nest):
    report = starve("core", nest.core, in_libraries=WITH_LIBDW)
    assert "inlines innermost" in report and "nest.c:" in report


@COSTLY_TO_SANITIZE
def test_another_jits_perf_map(foreign_jit):
    assert "is inner" in starve("process", foreign_jit.pid, foreign_jit.perf_map.parent)


@COSTLY_TO_SANITIZE
def test_kernel_dumps(toy, tmp_path):
    dump = tmp_path / "dump"
    dump.write_bytes(flatten(Toy(toy.build).add_btf().add_kallsyms().kdump()))
    assert "is module_wait" in starve("kernel", dump)
    dump.write_bytes(toy.elf())
    report = starve("kernel", dump, toy.build.folder, in_libraries=WITH_LIBDW)
    assert "inlines wait_inline" in report and "module.c:" in report


def test_tables_and_stack_maps_of_files(nest):
    assert "row " in starve("tables", nest.folder / "nest", at_least=4)
    assert "site " in starve("stackmap", harness.built("stackmap_values"), at_least=8)
