"""gdb and lldb on the example's frames and on other scenes."""

import pathlib
import re
import resource
import shutil
import signal

import pytest

from support import debuggers
from support.harness import BUILD, ROOT, built, gcore, missing, run, running, tool

# Debuggers are slow on sanitized programs, whose cores are huge. The unit tests run the publisher.
pytestmark = pytest.mark.unsanitized

HERE = pathlib.Path(__file__).parent
SOURCE = HERE / "stack.expr"
ON = {"BACKSTAIR_GDB": 1}
FRAMES = [(name, "stack.expr", line) for name, line in [
    ("innermost", 2), ("wrapper", 5), ("leaf", 9), ("middle", 13), ("middle", 12), ("main", 16)]]
either = pytest.mark.parametrize("debugger", ["gdb", "lldb"])


def names(frames):
    return [name for name, _, _ in frames]


def outside_wait(frames):
    """The names from wait_here()'s caller outward, without an inlined helper."""
    outer = names(frames)[names(frames).index("wait_here") + 1:]
    return [name for name in outer if name != "relay_run"]


def between(frames, inner, outer):
    return frames[names(frames).index(inner) + 1:names(frames).index(outer)]


def assert_whole(frames):
    assert between(frames, "act", "run") == FRAMES
    assert ("main", "host.c") in [frame[:2] for frame in frames], frames


def session(debugger, breakpoints, stops, *command):
    """The stack at each stop, and all the output."""
    resume = ["bt", "continue"] * stops
    target = {"program": command[0], "arguments": command[1:], "env": ON}
    if debugger == "gdb":
        output = debuggers.gdb([*(f"break {b}" for b in breakpoints), "run", *resume], **target)
        assert "exited normally" in output, output
        return debuggers.gdb_traces(output)
    output = debuggers.lldb([*(f"b {b}" for b in breakpoints), "run", *resume], **target)
    assert "exited with status = 0" in output, output
    return debuggers.lldb_traces(output)


@either
def test_a_live_process_and_its_core(debugger, tmp_path):
    with running(built("jit_host"), SOURCE, "wait", env=ON) as process:
        assert_whole(debuggers.stack(debugger, pid=process.pid))
        core = gcore(process.pid, tmp_path)
    assert_whole(debuggers.stack(debugger, program=built("jit_host"), core=core))


@either
def test_without_the_publisher_the_frames_are_lost(debugger):
    with running(built("jit_host"), SOURCE, "wait") as process:
        frames = debuggers.stack(debugger, pid=process.pid)
    assert "act" in names(frames) and not set(frames) & set(FRAMES)


@either
def test_the_kernels_core(debugger, tmp_path):
    if re.search(r"[|/]", pathlib.Path("/proc/sys/kernel/core_pattern").read_text()):
        pytest.skip("this system does not write cores to the current folder")
    hard = resource.getrlimit(resource.RLIMIT_CORE)[1]
    if hard == 0:
        pytest.skip("this user may not write cores")
    run(built("jit_host"), SOURCE, "crash", env=ON, cwd=tmp_path, status=-signal.SIGILL,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (hard, hard)))
    core, = tmp_path.iterdir()
    assert_whole(debuggers.stack(debugger, program=built("jit_host"), core=core))


@either
def test_breakpoints_by_function_and_by_line(debugger):
    stops = session(debugger, ["leaf", "stack.expr:2"], 2, built("jit_host"), SOURCE, "return")
    assert names(stops[0])[:5] == ["leaf", "middle", "middle", "main", "run"]
    assert stops[1][:6] == FRAMES


@either
def test_a_retired_function_is_forgotten(debugger):
    stops = session(debugger, ["checkpoint", "first", "stays"], 7, built("jit_scenes"), "reuse")
    ours = {"checkpoint", "first", "second", "stays"}
    assert [[name for name in names(stop) if name in ours] for stop in stops] == [
        ["first"], ["checkpoint", "first"], ["checkpoint"], ["checkpoint", "second"], ["stays"],
        ["checkpoint", "stays"], ["checkpoint"]]


def jit_entries(output):
    """How many there are, but for the two empty ones around ours, which share their file."""
    files = re.findall(r"^0x[0-9a-f]+\s+(0x[0-9a-f]+)\s+\d+\s*$", output, re.M)
    assert len(files) - len(set(files)) <= 1
    return sum(files.count(file) == 1 for file in files)


def test_no_entry_outlives_its_jit():
    commands = ["break checkpoint", "run", "continue 4", "maint info jit", "info address stays"]
    output = debuggers.gdb(commands, program=built("jit_scenes"), arguments=["reuse"], env=ON)
    assert jit_entries(output) == 0 and 'No symbol "stays"' in output, output


def test_many_functions_share_few_entries():
    with running(built("jit_scenes"), "many", env=ON) as process:
        output = debuggers.gdb(["bt", "maint info jit", "info functions ^f[0-9]*$"],
                               pid=process.pid)
    assert outside_wait(debuggers.gdb_traces(output)[0])[:3] == ["f501", "f0", "f999"]
    assert sorted(map(int, re.findall(r"^0x\w+  f(\d+)$", output, re.M))) == list(range(0, 1000, 3))
    assert jit_entries(output) == 8


@either
def test_frame_pointers_are_honoured(debugger):
    with running(built("jit_scenes"), "packed", env=ON) as process:
        frames = outside_wait(debuggers.stack(debugger, pid=process.pid))
    assert frames[:2] == ["relay", "chained"] and "main" in frames


def compile_with_ours(output, *sources):
    run(tool("gcc"), "-O1", f"-I{ROOT}/include", f"-I{ROOT}/tests", "-o", output, *sources)


@either
def test_a_stripped_shared_library(debugger, tmp_path):
    for library in (BUILD / "lib").glob("libbackstair.so*"):
        run(tool("strip"), library, "-o", tmp_path / library.name)
    program = tmp_path / "scenes"
    compile_with_ours(program, HERE / "scenes.c", f"-L{tmp_path}", "-lbackstair",
                      f"-Wl,-rpath,{tmp_path}")
    assert "libbackstair-gdb.so.1" in run(program, "packed", env=ON, status=1).stderr
    run(tool("strip"), built("libbackstair-gdb.so.1"), "-o", tmp_path / "libbackstair-gdb.so.1")
    with running(program, "packed", env=ON) as process:
        core = gcore(process.pid, tmp_path)
    frames = debuggers.stack(debugger, program=program, core=core)
    assert outside_wait(frames)[:2] == ["relay", "chained"]


def test_a_stripped_program_with_the_static_library(tmp_path):
    program = tmp_path / "scenes"
    compile_with_ours(program, HERE / "scenes.c", built("libbackstair.a"), "-s",
                      "-Wl,--export-dynamic-symbol=__jit_debug_*")
    with running(program, "packed", env=ON) as process:
        assert {"relay", "chained"} <= set(names(debuggers.stack("gdb", pid=process.pid)))


@pytest.mark.slow
@pytest.mark.parametrize("ours", ["so", "a"])
@pytest.mark.parametrize("llvm", ["static", "shared"])
def test_beside_a_stock_llvm(llvm, ours, tmp_path):
    config = shutil.which("llvm-config-14") or missing("llvm-14-dev")
    flags = run(config, f"--link-{llvm}", "--cflags", "--ldflags", "--libs", "--system-libs",
                "mcjit", "irreader", "x86codegen").stdout.split()
    program = tmp_path / "beside"
    compile_with_ours(program, HERE / "beside_llvm.c", built(f"libbackstair.{ours}"), *flags,
                      "-lstdc++", "-Wl,--as-needed,--gc-sections", f"-Wl,-rpath,{BUILD}/lib")
    expected = ["ours_late", "llvm_late", "ours_early", "llvm_early", "main"]
    with running(program) as process:
        output = debuggers.gdb(["bt", "maint info jit"], pid=process.pid)
        assert outside_wait(debuggers.gdb_traces(output)[0])[:5] == expected
        assert jit_entries(output) == 3
        if ours == "so":
            assert outside_wait(debuggers.stack("lldb", pid=process.pid))[:5] == expected
