"""Tables that were given to __register_frame, in each unwinder, from inside and outside."""

import pathlib
import re

import pytest
from support import conda, harness
from support.harness import backstair_json, built, run, tool
from symbol.stacks import blocked

HERE = pathlib.Path(__file__).parent
# A sanitizer brings its own libgcc_s, which would take another's inner calls.
ALONE = pytest.mark.unsanitized
LIBGCC = ["libgcc 12", *(pytest.param(f"libgcc {n}", marks=ALONE) for n in (13, 16))]
UNWINDERS = [*LIBGCC, pytest.param("LLVM", marks=ALONE)]
CASES = ["many_tables", "replaced_code", "freed_code", "table_without_rules",
         "code_in_the_programs_data", "beside_a_busy_jit"]


def library(unwinder):
    if unwinder == "libgcc 12":
        return "libgcc_s.so.1"
    if unwinder == "LLVM":
        path = pathlib.Path("/usr/lib/llvm-14/lib/libunwind.so.1")
        return path if path.exists() else harness.missing("libunwind-14")
    specification = {"libgcc 13": "libgcc-ng=13.2", "libgcc 16": "libgcc=16"}[unwinder]
    return conda.package(specification) / "lib/libgcc_s.so.1"


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("unwinder", UNWINDERS)
def test_in_this_process(unwinder, case):
    run(built("registering"), library(unwinder), case)


@pytest.mark.parametrize("unwinder", LIBGCC[::2])  # 13.2 crashes as it deregisters an array
def test_objects_with_bases_and_arrays(unwinder):
    run(built("registering"), library(unwinder), "callers_objects")


@pytest.mark.unsanitized  # only glibc's allocator shows that libgcc 12's object was freed
@pytest.mark.parametrize("unwinder", UNWINDERS)
def test_a_warm_walk_makes_no_system_call(unwinder):
    run(built("registering"), library(unwinder), "warm_walks")


@pytest.mark.unsanitized  # the sanitizers' allocator has too many instructions
@pytest.mark.parametrize("unwinder", UNWINDERS)
def test_at_every_instruction_of_the_writers(unwinder):
    output = run(built("registering"), library(unwinder), "lists_in_mid_update").stdout
    steps, cut_short = map(int, re.findall(r"\d+", output))
    assert steps > 5000 and cut_short < steps / 20


@pytest.mark.unsanitized  # a sanitizer's own code lacks some tables
@pytest.mark.parametrize("unwinder", UNWINDERS)
def test_a_signal_storm_beside_a_thread_that_registers(unwinder):
    run(built("registering"), library(unwinder), "storm_beside_a_busy_jit")


def test_walks_that_are_jumped_out_of():
    run(built("registering"), library("libgcc 12"), "abandoned_walks")


def test_the_crash_trace():
    lines = run(built("registering"), library("libgcc 12"), "crash_trace").stdout.splitlines()
    assert len([line for line in lines if line.endswith("([registered]) [jit]")]) == 3
    assert "_start" in lines[-1] and "[guessed]" not in lines[-1]


def chain_of(process, trace):
    """The frames at the addresses that the program printed, and the thread."""
    wanted = process.lines[-1].split()[1:]
    [thread] = trace["threads"]
    frames = [frame for frame in thread["frames"] if not frame["inlined"]]
    first = [frame["pc"] for frame in frames].index(wanted[0])
    chain = frames[first:first + len(wanted)]
    return chain, thread, [frame["pc"] for frame in chain] == wanted


def check_from_outside(command, folder):
    with blocked(*command, "parked") as process:
        operands = process.pid, harness.gcore(process.pid, folder)
        traces = [backstair_json("stack", operand, "--no-guess") for operand in operands]
    for trace in traces:
        chain, thread, is_exact = chain_of(process, trace)
        assert is_exact and thread["stop"] == "end_of_stack"
        assert all("it has no build ID" in warning for warning in trace["warnings"])
        assert {frame["method"] for frame in chain} == {"dwarf"}
        assert sum(frame.get("module") == "[registered]" for frame in chain) == len(chain) - 1


@pytest.mark.unsanitized  # a core would hold the sanitizers' shadow memory
@pytest.mark.parametrize("unwinder", UNWINDERS)
def test_a_process_and_its_core(unwinder, tmp_path):
    check_from_outside([built("registering"), library(unwinder)], tmp_path)


def test_without_tables_the_walk_stops():
    with blocked(built("registering"), library("libgcc 12"), "parked_without_tables") as process:
        trace = backstair_json("stack", process.pid, "--no-guess")
    assert trace["threads"][0]["stop"] == "no_module"


@pytest.mark.unsanitized  # it builds its own programs
@pytest.mark.parametrize("linkage", ["-static", "-static-libgcc"])
def test_a_libgcc_that_is_linked_in(linkage, tmp_path):
    program = tmp_path / "linked"
    run(tool("gcc"), "-O1", "-DLINKED", linkage, "-Wl,--wrap=bks_os_guarded_read", "-o", program,
        f"-I{harness.ROOT}/include", f"-I{harness.ROOT}/tests", HERE / "registering.c",
        built("libbackstair.a"))
    for case in "many_tables", "replaced_code", "warm_walks":
        run(program, "linked", case)
    check_from_outside([program, "linked"], tmp_path)


ENCODINGS = {"absolute": "00", "uleb": "01", "udata8": "04", "sleb": "09", "pcrel": "1b",
             "pcrel-2": "1a", "textrel": "23", "textrel-2": "22", "datarel": "3c", "funcrel": "44",
             "aligned": "50", "indirect": "9b"}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_the_gdb_list_from_inside_and_outside(encoding):
    output = run(built("gdb_listing"), ENCODINGS[encoding], "walk").stdout
    assert [line for line in output.splitlines() if line[0] != "#"] == [
        "traced_0_1 traced_0_0", "traced_1_1 traced_1_0", "none"]
    assert re.findall(r" (traced\w+)\+0x\w+ \(\[gdb-jit\]\) \[jit\]$", output, re.M) == [
        "traced_0_1", "traced_0_0", "traced_1_1", "traced_1_0"]
    with blocked(built("gdb_listing"), ENCODINGS[encoding], "park") as process:
        trace = backstair_json("stack", process.pid, "--no-guess")
    chain, thread, is_exact = chain_of(process, trace)
    assert is_exact and thread["stop"] == "end_of_stack"
    assert [frame["function"] for frame in chain] == ["traced_0_1", "traced_0_0"]


PHP = """<?php
function wait() { echo "ready\\n"; return fgets(STDIN); }
function middle() { return strlen(wait()); }
middle();
"""


def test_php(tmp_path):
    (tmp_path / "wait.php").write_text(PHP)
    options = "enable_cli=1", "jit=function", "jit_buffer_size=16M", "jit_debug=256", \
        "file_update_protection=0"
    with blocked(tool("php"), *(f"-dopcache.{option}" for option in options),
                 tmp_path / "wait.php") as process:
        [thread] = backstair_json("stack", process.pid, "--no-guess")["threads"]
    assert [frame["function"] for frame in thread["frames"] if frame["jit"]] == ["JIT$wait"]
    assert thread["stop"] == "end_of_stack"
