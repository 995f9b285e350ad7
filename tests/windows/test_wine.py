"""The library inside Windows processes, judged by Wine's own unwinder."""

import json
import re
import shutil

import pytest

from support import harness
from support.wine import EACH_BUILD

pytestmark = [pytest.mark.unsanitized(reason="the Windows build has no sanitizers"),
              pytest.mark.slow, EACH_BUILD]

CASES = [(program, case)
         for program in ("memory", "walks", "function_tables", "foreign_tables")
         for case in re.findall(r"CASE\((\w+)\)",
                                (harness.ROOT / f"tests/windows/{program}.c").read_text())]


@pytest.mark.parametrize("program, case", CASES)
def test_case(wine, program, case):
    assert wine.run(f"windows_{program}.exe", case).stdout == "passed\n"


def verdicts(wine, case):
    """For each function: the instructions stepped, those at which we were wrong, those at which
    RtlVirtualUnwind was, and those at which both were right and yet differed."""
    *lines, _ = wine.run("windows_steps.exe", case).stdout.splitlines()
    return {name: tuple(map(int, counts)) for name, *counts in map(str.split, lines)}


# Where Wine 8 itself loses the caller. It knows no epilog that ends in a jump or begins with a lea
# from r12, and libgcc's stack probe has no table.
WINE_ERRS = {"tail_direct", "tail_to_leaf", "tail_through_slot", "tail_through_register",
             "probes_the_stack"}


def check_every_instruction(found, count):
    assert len(found) == count
    for name, (steps, ours_wrong, theirs_wrong, disagreements) in found.items():
        assert steps >= 2 and not ours_wrong and not disagreements, name
        assert not theirs_wrong or name in WINE_ERRS, name


@pytest.mark.parametrize("case, count", [("assembled", 17), ("compiled", 3), ("generated", 300),
                                         ("side_exit", 1), ("derived", 100), ("guessed", 50)])
def test_every_instruction(wine, case, count):
    check_every_instruction(verdicts(wine, case), count)


def test_the_oracle_sees_a_misplaced_step(wine):
    [(_, ours_wrong, theirs_wrong, _)] = verdicts(wine, "misdescribed").values()
    assert ours_wrong and theirs_wrong


OUTCOMES = {"throw": "thrown through 2 frames", "longjmp": "jumped through 2 frames"}


@pytest.mark.parametrize("way", ["dual", "pages", "adopted", "fallback"])
@pytest.mark.parametrize("how", OUTCOMES)
def test_leaving_through_generated_frames(wine, how, way):
    lines = wine.run("windows_exceptions.exe", how, way).stdout.splitlines()
    assert lines == ["generated", OUTCOMES[how]]


@pytest.mark.parametrize("how", OUTCOMES)
def test_without_function_tables_there_is_no_way_through(wine, how):
    done = wine.run("windows_exceptions.exe", how, "unpublished", status=None)
    assert done.stdout.startswith("generated\n") and OUTCOMES[how] not in done.stdout


def test_the_library_never_asks_windows_to_unwind(wine):
    wine.built("windows_memory.exe")
    needed = harness.run(harness.tool("llvm-nm-19"), "-u", wine.build.static_library()).stdout
    assert "RtlAddFunctionTable" in needed
    asked = [(part.split(":")[0].rpartition("/")[2], name) for part in needed.strip().split("\n\n")
             for name in re.findall("RtlLookupFunction|RtlVirtualUnwind|RtlPcToFileHeader", part)]
    # No walk runs the publisher, which asks whether a loader has registered an object already.
    assert asked == [("function_table.c.obj", "RtlLookupFunction")]


def check_stack(wine, process):
    _, thread_id, *callers = process.lines[0].split()
    done = wine.run("backstair.exe", "stack", process.lines[1].split()[1], "--json")
    report = json.loads(done.stdout)
    assert report["target"]["kind"] == "process"
    assert [thread["stop"] for thread in report["threads"]] == ["end_of_stack"] * 2
    [worker] = [thread for thread in report["threads"] if thread["id"] == int(thread_id)]
    assert worker["name"] == "wörker"
    frames = [frame for frame in worker["frames"] if not frame["inlined"]][-len(callers):]
    assert [frame["pc"] for frame in frames] == callers
    assert (frames[0]["function"], frames[0]["jit"]) == ("generated", True)
    process.stdin.write(b"go on\n")
    assert process.stdout.readline().startswith(b"ready")
    return frames, done.stderr


def test_stack_of_another_process(wine):
    with wine.running("windows_debuggee.exe") as process:
        frames, warnings = check_stack(wine, process)
        assert not warnings
        assert [frame["function"] for frame in frames[1:3]] == ["worker", "BaseThreadInitThunk"]
        pid = process.lines[1].split()[1]
        assert "generated" in wine.run("backstair.exe", "regions", pid).stdout


def test_another_jit_s_tables_in_another_process(wine):
    with wine.running("windows_foreign_tables.exe", "parked") as process:
        _, pid, *callers = process.lines[0].split()
        report = json.loads(wine.run("backstair.exe", "stack", pid, "--json", "--no-guess").stdout)
    thread = report["threads"][0]
    frames = [frame for frame in thread["frames"] if not frame["inlined"]][-len(callers):]
    assert [frame["pc"] for frame in frames] == callers and thread["stop"] == "end_of_stack"
    assert sum(frame["jit"] for frame in frames) == 6


def test_stack_of_a_process_whose_file_was_replaced(wine, tmp_path):
    program = tmp_path / "program.exe"
    shutil.copy(wine.built("windows_debuggee.exe"), program)
    with wine.running(program) as process:
        program.unlink()
        shutil.copy(wine.built("windows_memory.exe"), program)
        _, warnings = check_stack(wine, process)
        assert "program.exe is not the file that the process loaded" in warnings


def test_bad_input_to_the_command(wine, tmp_path):
    for *arguments, message in [("stack", "999999", "no such process"),
                                ("tables", "NUL", "not a regular file"),
                                ("tables", r"\\.\pipe\backstair-test", "not a regular file"),
                                ("tables", wine.path(tmp_path), "not a regular file"),
                                ("tables", wine.path(tmp_path / "gön.dll"), "gön.dll: ")]:
        assert message in wine.run("backstair.exe", *arguments, status=1).stderr
