"""Debuggers, perf and `backstair verify` through each engine's frames."""

import os
import re

import pytest

from llvm.jit_programs import CHAIN, NEWEST, compile_to_ir, line_of, lli
from support import debuggers, harness, perf

# The readers would spend their time on the sanitizer's memory and code, not on ours.
pytestmark = pytest.mark.unsanitized


def jit_frames(frames):
    return [(function, line) for function, file, line in frames if file == "chain.c"]


@pytest.mark.slow
@pytest.mark.parametrize("debugger", ["gdb", "lldb"])
@pytest.mark.parametrize("published", [1, 0])
def test_a_debugger_sees_what_is_published(engine, chain, debugger, published):
    with harness.running(*lli(engine, chain, "stop"), env={"BACKSTAIR_GDB": published}) as process:
        frames = debuggers.stack(debugger, pid=process.pid)
    assert jit_frames(frames) == (CHAIN if published else [])
    assert not published or ("main", "main.c") in [frame[:2] for frame in frames]


@pytest.fixture(scope="module")
def unoptimized(tmp_path_factory):
    return compile_to_ir("chain.c", tmp_path_factory.mktemp("unoptimized"), "-O0")


def test_gdb_stops_at_a_line_and_a_function_and_reads_variables(engine, unoptimized):
    program, *arguments = lli(engine, unoptimized, "work")
    output = debuggers.gdb([f"break chain.c:{line_of('sort')}", "break work", "run", "info locals",
                            "print count", "print action", "continue", "bt"],
                           program=program, arguments=arguments)
    assert "values = {42, 2}" in output and "$1 = 2" in output
    assert re.search(r"\$2 = .* <work>", output)
    assert [name for name, _ in jit_frames(debuggers.gdb_traces(output)[-1])] == [
        "work", *(name for name, _ in CHAIN)]


@pytest.mark.slow
@pytest.mark.parametrize("linking", ["shared", "static"])
def test_gdb_sees_each_object_once_beside_llvms_own(linking, tmp_path):
    source, module = tmp_path / "one.c", tmp_path / "one.bc"
    source.write_text("int one(void) { return 1; }")
    harness.run(harness.tool("clang-14"), "-g", "-c", "-emit-llvm", source, "-o", module)
    # The program renames the function in the symbol table, which is what this lists.
    step = ["pipe maint print msymbols | grep ' jit_'", "echo ---\\n", "continue"]
    output = debuggers.gdb(["break checkpoint", "run", *step * 5], arguments=[module],
                           program=harness.built(f"llvm_coexist_{linking}"))
    seen = [sorted(re.findall(r" jit_(\w+) section", part)) for part in output.split("---")[:5]]
    ours = ["jitlink", "mcjit", "rtdyld"]
    assert seen == [["early"], ["early", *ours], sorted(["early", "late", *ours]),
                    ["jitlink", "late", "rtdyld"], []], output
    assert "exited normally" in output


@pytest.mark.slow
def test_perf_unwinds_and_has_lines(engine, chain, tmp_path):
    perf.record(tmp_path, *lli(engine, chain, "spin"), env={"BACKSTAIR_JITDUMP": 1})
    # Until the jitdump is merged, perf knows nothing of the code.
    assert not any(frames[0][0] == "spin" for _, frames in perf.samples(tmp_path) if frames)
    perf.inject(tmp_path)
    recorded = [sample for sample in perf.samples(tmp_path) if sample[1][:1] and
                sample[1][0][0] == "spin"]
    count, share = perf.share_reaching_main(recorded)
    assert count >= 20 and share >= 0.95
    chains = [[name for name, _ in filter(perf.is_jit, frames)] for _, frames in recorded]
    assert chains.count(["spin", "compare", "sort", "main"]) >= 0.95 * count
    lines = map(os.path.basename, perf.source_lines(tmp_path, "spin"))
    assert f"chain.c:{line_of('spin')}" in lines


def verify(engine, *arguments, release=NEWEST, **options):
    return harness.backstair("verify", "--only", "jit", "--",
                             *lli(engine, *arguments, release=release), **options)


def instructions_without_a_wrong_frame(done):
    return int(re.fullmatch(r"result 2\n\d+ traces .*\n(\d+) instructions .* 0 wrong places\n",
                            done.stdout)[1])


def test_verify_finds_no_wrong_frame(engine, release, chain):
    assert instructions_without_a_wrong_frame(verify(engine, chain, "work", release=release)) >= 60


def test_verify_follows_an_exception(engine, chain):
    assert "result 99" in verify(engine, chain, "throw").stdout


def test_verify_finds_no_wrong_frame_in_derived_tables(engine, chain):
    assert instructions_without_a_wrong_frame(verify(engine, "--no-uwtable", chain, "work")) >= 60
