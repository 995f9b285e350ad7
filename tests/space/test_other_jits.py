"""JITs that do not use the library: the GDB JIT list, perf maps and jitdump files."""

import os
import pathlib
import re
import struct

import pytest
from support import harness
from support.harness import backstair_json, tool
from symbol.stacks import (NEST, NEST_FRAMES, PROGRAMS, blocked, compile_program, own_frames,
                           stack_of, summary)


def jit_frames(trace):
    return own_frames(trace, lambda frame: frame["jit"])


@pytest.fixture(scope="module")
def foreign_jit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("foreign")
    return compile_program(PROGRAMS / "foreign_jit.c", folder / "foreign_jit", "-g")


def names(trace):
    return [frame.get("function") for frame in own_frames(trace)]


def map_text(process):
    outer, inner = (int(word, 16) for word in process.lines[-1].split()[1:])
    return (f"{outer:x} 40 replaced\n0x{outer:X} 0xF JS:*outer a.js:1\r\n\n"
            f"{inner:016x} 8 inner\n{inner:x} 8 half-writ")


def test_frame_pointers_are_a_guess_and_tables_resume(foreign_jit):
    trace = stack_of(foreign_jit)
    assert [(f.get("function"), f["method"], f["guessed"]) for f in own_frames(trace)] == [
        ("wait_here", "dwarf", False), (None, "dwarf", False), (None, "frame_pointer", True),
        ("main", "frame_pointer", True)]
    last = trace["threads"][0]["frames"][-1]
    assert (last["function"], last["method"], last["guessed"]) == ("_start", "dwarf", True)
    [thread] = stack_of(foreign_jit, options=["--no-guess"])["threads"]
    assert thread["stop"] == "no_module" and thread["stop_address"] == thread["frames"][-1]["pc"]


def test_a_perf_map_names_a_process_and_its_core(foreign_jit, tmp_path):
    with blocked(foreign_jit) as process:
        (tmp_path / f"perf-{process.pid}.map").write_text(map_text(process))
        text = harness.backstair("stack", process.pid, "--search", tmp_path).stdout
        live = backstair_json("stack", process.pid, "--search", tmp_path)
        core = backstair_json("stack", harness.gcore(process.pid, tmp_path), "--search", tmp_path)
    for trace in live, core:
        assert names(trace) == ["wait_here", "inner", "JS:*outer a.js:1", "main"]
        assert [frame["offset"] for frame in jit_frames(trace)] == [6, 9] and not trace["warnings"]
    assert re.search(r"a\.js:1\+0x9 +perf-\d+\.map +\[jit\] \[guessed\]\n", text)


def test_a_jitdump_outranks_the_perf_map(foreign_jit, tmp_path):
    with blocked(foreign_jit) as process:
        inner = int(process.lines[-1].split()[2], 16)
        load = struct.pack("<IIQQQQ", 0, 0, inner, inner, 8, 1) + b"dumped\0" + bytes(8)
        (tmp_path / f"perf-{process.pid}.map").write_text(map_text(process))
        (tmp_path / f"jit-{process.pid}.dump").write_bytes(
            struct.pack("<III28xII8x", 0x4a695444, 1, 40, 0, 16 + len(load)) + load)
        trace = backstair_json("stack", process.pid, "--search", tmp_path)
    assert names(trace) == ["wait_here", "dumped", "JS:*outer a.js:1", "main"]


def jitdump_record(kind, body):
    return struct.pack("<II8x", kind, 16 + len(body)) + body


def jitdump_function(start, shape, layout):
    """One of tests/support/foreign.h's functions, with its table laid out in one of three ways."""
    size = 18
    cie = struct.pack("<II", 20, 0) + b"\1zR\0\1\x78\x10\1\x1b\x0c\7\x08\x90\1\0\0"
    after_code = size if layout == "unrounded" else 24
    frames = cie + struct.pack("<IIiI", 20, 28, -(after_code + 32), size) + bytes(
        [0, 0x44, 0x0e, 16 + 16 * shape, 0x4d, 0x0e, 8, 0, 0, 0, 0, 0])
    header = struct.pack("<4Bi12x", 1, 0x1b, 3, 0x3b, -len(frames) - 4)
    data = header + frames if layout == "header first" else frames + header
    return (jitdump_record(4, struct.pack("<3Q", len(data), len(header), 0) + data)
            + jitdump_record(0, struct.pack("<8x4Q", start, start, size, shape)
                             + b"dumped%d\0" % shape + bytes(size)))


@pytest.mark.parametrize("layout", ["perf", "unrounded", "header first"])
def test_a_jitdump_s_tables(tmp_path, layout):
    with blocked(harness.built("registering"), "libgcc_s.so.1", "parked_without_tables") as process:
        starts = [int(word, 16) - 13 for word in reversed(process.lines[-1].split()[1:])]
        (tmp_path / f"jit-{process.pid}.dump").write_bytes(
            struct.pack("<III28x", 0x4a695444, 1, 8)  # Mono's size of the header
            + b"".join(jitdump_function(start, i, layout) for i, start in enumerate(starts)))
        trace = backstair_json("stack", process.pid, "--no-guess", "--search", tmp_path)
    assert [frame["function"] for frame in jit_frames(trace)] == ["dumped2", "dumped1", "dumped0"]
    assert trace["threads"][0]["stop"] == "end_of_stack"


def test_names_from_a_perf_map_go_with_registered_tables(tmp_path):
    """One function lies in the program's data. A file's own symbols come first."""
    with blocked(harness.built("registering"), "libgcc_s.so.1", "parked") as process:
        chain = process.lines[-1].split()[1:]
        (tmp_path / f"perf-{process.pid}.map").write_text(
            "".join(f"{int(pc, 16) - 13:x} 12 at {pc}\n" for pc in chain))
        mapped = backstair_json("stack", process.pid, "--no-guess", "--search", tmp_path)
        (tmp_path / f"perf-{process.pid}.map").write_text("".join(
            f"{int(frame['pc'], 16) - 1:x} 2 any\n" for frame in mapped["threads"][0]["frames"]))
        covered = backstair_json("stack", process.pid, "--no-guess", "--search", tmp_path)
    assert [frame["function"] for frame in jit_frames(mapped)] == [f"at {pc}" for pc in chain]
    assert mapped["threads"][0]["stop"] == "end_of_stack"
    assert "main" in names(covered) and names(covered).count("any") == len(chain)


def test_a_perf_map_is_read_again_only_when_it_has_changed(foreign_jit, tmp_path):
    with blocked(foreign_jit) as process:
        path = tmp_path / f"perf-{process.pid}.map"
        inner = process.lines[-1].split()[2]
        done = harness.run(harness.built("perf_rereader"), process.pid, tmp_path, path, inner)
    assert done.stdout.splitlines() == ["absent none 0", "written first 1", "unchanged first 0",
                                        "rewritten other 1", "removed none 0"]


def test_a_return_address_that_no_call_pushed(foreign_jit, tmp_path):
    with blocked(foreign_jit, "planted") as process:
        (tmp_path / f"perf-{process.pid}.map").write_text(map_text(process))
        unmapped = backstair_json("stack", process.pid)
        mapped = backstair_json("stack", process.pid, "--search", tmp_path)
    assert names(unmapped) == ["wait_here", None, None, "main"]
    assert names(mapped) == ["wait_here", "inner", "JS:*outer a.js:1", "main"]


def test_an_unfinished_line_is_a_last_resort(foreign_jit, tmp_path):
    with blocked(foreign_jit) as process:
        (tmp_path / f"perf-{process.pid}.map").write_text(f"{process.lines[-1].split()[2]} 8 inn")
        trace = backstair_json("stack", process.pid, "--search", tmp_path)
    assert names(trace) == ["wait_here", "inn", None, "main"]
    assert "its name may be cut short" in trace["warnings"][0]


def test_a_container_s_own_perf_map_is_used_unless_it_is_stale(foreign_jit, tmp_path):
    unshare = [tool("unshare"), "--map-root-user", "--mount", "--pid", "--kill-child"]
    if harness.run(*unshare, "true", status=None).returncode:
        pytest.skip("this system does not allow user namespaces")
    with harness.running(*unshare, "sh", "-c", 'mount --bind "$0" /tmp && exec ./foreign_jit',
                         tmp_path, cwd=foreign_jit.parent) as process:
        [pid] = pathlib.Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        (tmp_path / "perf-1.map").write_text(map_text(process))
        fresh = backstair_json("stack", pid)
        os.utime(tmp_path / "perf-1.map", (10**9, 10**9))
        stale = backstair_json("stack", pid)
    assert [frame["function"] for frame in jit_frames(fresh)] == ["inner", "JS:*outer a.js:1"]
    assert not jit_frames(stale)
    assert stale["warnings"] == [
        f"/proc/{pid}/root/tmp/perf-1.map is not used: it is older than the process"]


@pytest.mark.parametrize("damage, warning", [("loop", "loops"), ("wild", "cannot be read")])
def test_a_broken_gdb_list_is_reported(foreign_jit, damage, warning):
    trace = stack_of(foreign_jit, damage)
    assert names(trace) == ["wait_here", None, None, "main"]
    assert re.fullmatch(f"the GDB JIT list at 0x\\w+ .*{warning}.*", "".join(trace["warnings"]))


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["orc", "mcjit"])
def test_stock_lli_unwinds_without_a_guess(tmp_path, engine):
    module = compile_program(NEST, tmp_path / "nest.bc", "-c", "-emit-llvm", "-O2", "-g",
                             "-fomit-frame-pointer", compiler="clang-19")
    with blocked(tool("lli-19"), f"--jit-kind={engine}", module) as process:
        traces = [backstair_json("stack", process.pid)]
        if engine == "orc":
            traces.append(backstair_json("stack", harness.gcore(process.pid, tmp_path)))
    for trace in traces:
        thread = trace["threads"][0]
        assert summary(jit_frames(trace)) == NEST_FRAMES
        assert thread["stop"] == "end_of_stack" and not thread["frames"][-1]["guessed"]


SCRIPT = """const fs = require("fs");
function leaf() {
    fs.writeSync(1, "ready\\n");
    return fs.readSync(0, Buffer.alloc(1));
}
function middle() {
    return leaf() + 1;
}
function top() {
    return middle() + 1;
}
top();
"""


@pytest.mark.parametrize("option, source", [("--perf-basic-prof", "perf-{}.map"),
                                            ("--perf-prof", "jit-{}.dump")])
def test_node(tmp_path, option, source):
    (tmp_path / "script.js").write_text(SCRIPT)
    with blocked(tool("node"), option, "--always-sparkplug", "script.js", cwd=tmp_path,
                 threads="{pid}") as process:
        try:
            trace = backstair_json("stack", process.pid, "--thread", process.pid)
        finally:
            # Node offers no choice of folder for its map.
            pathlib.Path(f"/tmp/perf-{process.pid}.map").unlink(missing_ok=True)
    ours = [f for f in jit_frames(trace) if "script.js" in f.get("function", "")][:3]
    assert [re.search(r":\W(\w+) ", f["function"])[1] for f in ours] == ["leaf", "middle", "top"]
    assert all(f["module"] == source.format(process.pid) and f["guessed"] for f in ours)
    assert trace["threads"][0]["stop"] == "end_of_stack"
    if option == "--perf-prof":
        assert [frame["line"] for frame in ours] == [4, 7, 10]
