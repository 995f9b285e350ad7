"""Traces, stack maps and exceptions through each engine of each release."""

import json
import signal

import pytest

from llvm.jit_programs import CHAIN, compile_to_ir, lli
from support import debuggers, harness

# gdb invents frames for tail calls, which are on no stack.
GDB_FRAMES = """python
import json
frame = gdb.newest_frame()
while frame:
    if frame.type() != gdb.TAILCALL_FRAME:
        print(json.dumps({"pc": hex(frame.pc()), "function": frame.name(),
                          "line": frame.find_sal().line}))
    frame = frame.older()
"""


def json_lines(lines):
    return [json.loads(line) for line in lines if line.startswith("{")]


def from_jit_code(frames):
    return frames[[frame.get("function") for frame in frames].index("difference"):]


def essentials(frames):
    return [(int(f["pc"], 16), f.get("function") or "", f.get("line", 0)) for f in frames]


def check_chain(frames, stop):
    assert stop == "end_of_stack"
    assert not any(frame["guessed"] for frame in frames)
    frames = from_jit_code(frames)
    jit = [frame for frame in frames if frame.get("jit")]
    assert [(frame["function"], frame["line"]) for frame in jit] == CHAIN
    assert [frame["inlined"] for frame in jit] == [True, False, False, False]
    assert all(f["file"].endswith("programs/chain.c") for f in jit)
    assert {frame["module"] for frame in jit[1:]} == {"chain.bc"}
    between = frames[2:frames.index(jit[2])]
    # A sanitizer puts a qsort() of its own before libc's.
    assert "qsort" in between[-1]["function"]
    assert "libc" in between[-1]["module"] or harness.SANITIZERS
    caller = frames[frames.index(jit[3]) + 1]
    assert (caller["function"], frames[-1]["function"]) == ("main", "_start")
    assert caller["file"].endswith("tools/lli/main.c")
    return essentials(frames)


def check_target(operand):
    (thread,) = harness.backstair_json("stack", operand)["threads"]
    return check_chain(thread["frames"], thread["stop"])


@pytest.mark.unsanitized  # the core of a sanitized process is huge
def test_one_trace_inside_outside_in_a_core_and_in_gdb(engine, release, chain, tmp_path):
    core, script = tmp_path / "core", tmp_path / "frames.gdb"
    script.write_text(GDB_FRAMES + "end\n")
    with harness.running(*lli(engine, chain, "stop", release=release)) as process:
        inside = check_chain(json_lines(process.lines), process.lines[-1].split()[1])
        assert check_target(process.pid) == inside
        gdb = debuggers.gdb(["set backtrace past-main on", f"source {script}", f"gcore {core}"],
                            pid=process.pid)
    assert check_target(core) == inside
    core.unlink()

    judged = essentials(from_jit_code(json_lines(gdb.splitlines())))
    assert {pc for pc, _, _ in judged} == {pc for pc, _, _ in inside}
    assert [f for f in judged if f[1:] in CHAIN] == [f for f in inside if f[1:] in CHAIN]


def test_the_trace_from_inside(engine, chain):
    lines = harness.run(*lli(engine, chain, "stop")).stdout.splitlines()
    check_chain(json_lines(lines), lines[-2].split()[1])


def test_tables_that_llvm_left_out_are_derived(engine, release, chain):
    done = harness.run(*lli(engine, "--no-uwtable", chain, "stop", release=release))
    lines = done.stdout.splitlines()
    check_chain(json_lines(lines), lines[-2].split()[1])
    assert done.stderr == ""


@pytest.fixture(scope="module")
def patchpoint(tmp_path_factory):
    return compile_to_ir("patchpoint.c", tmp_path_factory.mktemp("patchpoint"))


def test_a_patchpoint_is_where_the_code_runs(engine, release, patchpoint):
    with harness.running(*lli(engine, patchpoint, release=release)) as process:
        (seen,) = json_lines(process.lines)
        (record,) = harness.backstair_json("stackmap", process.pid)["records"]
    # movabs $callee, %r11; call *%r11
    assert seen["code"] == "49bb" + seen["callee"].to_bytes(8, "little").hex() + "41ffd3"
    assert seen["site"] + 13 == seen["return"]
    assert seen["values"] == [1001, 0x123456789abcdef]
    assert (record["id"], record["function"]) == ("42", "holder")
    assert int(record["address"], 16) == seen["site"]


def test_glibc_backtrace_crosses_jit_frames(engine, release, chain):
    def traces(enabled):
        done = harness.run(*lli(engine, chain, "glibc", release=release),
                           env={"BACKSTAIR_UNWINDER": enabled})
        return [line.split() for line in done.stdout.splitlines()[:2]]

    glibc, ours = traces(1)
    assert glibc == ours and len(ours) >= 8
    # Nor has LLVM registered the tables behind our back.
    glibc, ours = traces(0)
    assert glibc == ours[:1] and len(ours) >= 8


def test_an_exception_crosses_jit_frames(engine, release, chain):
    command = lli(engine, chain, "throw", release=release)
    # A sanitizer's qsort() leaks when it is left that way.
    assert harness.run(*command, env={"ASAN_OPTIONS": "detect_leaks=0"}).stdout == "result 99\n"
    done = harness.run(*command, env={"BACKSTAIR_UNWINDER": 0}, status=-signal.SIGABRT)
    assert "terminate called" in done.stderr


@pytest.fixture(scope="module")
def language(tmp_path_factory):
    return compile_to_ir("language.cpp", tmp_path_factory.mktemp("language"), "-fPIC")


def test_jit_code_catches_and_starts_and_ends_like_a_program(engine, release, language):
    done = harness.run(*lli(engine, language, "--last", release=release), status=17)
    assert done.stdout.splitlines() == [
        "make first", "make second", "make local", "drop local", "caught 1.5", "make local",
        "drop local", "caught 99", "--last", "atexit", "drop second", "drop first"]
    assert done.stderr == ""
