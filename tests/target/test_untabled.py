"""Native code with neither tables nor frame pointers, whose frames are found from its code."""

import platform

import pytest

from support import cores, scenes
from support.harness import run, running, tool
from support.scenes import names, pcs, scene, stack

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="follows x86-64 code only")
NO_TABLES = ["-fno-asynchronous-unwind-tables", "-fno-unwind-tables"]


def blocked_threads(program, folder):
    """What each thread announced, with its trace from the process and then from its core."""
    with scene(program, "blocked", folder=folder) as process:
        scenes.wait_until(lambda: scenes.status(process.pid, "State") == ["S"] * 2)
        live, strict = stack(process.pid)[0], stack(process.pid, "--no-guess")[0]
        core = stack(cores.kernel_core(process, folder))[0]
    for number, (shadow, _) in sorted(process.expected.items()):
        assert shadow[0] not in pcs(strict[number]), "the control: tables alone do not get there"
        yield from ((shadow, threads[number]) for threads in (live, core))


def assert_reaches(thread, shadow):
    at = pcs(thread).index(shadow[0])
    assert pcs(thread)[at:at + 3] == shadow
    assert names(thread)[at - 1] in ("wait_in_library", "sleep_in_library")
    assert scenes.frames(thread)[at]["guessed"]


@pytest.mark.parametrize("mode", ["-pie", "-static"])
def test_threads_that_wait_inside_musl(tmp_path, mode):
    program = scenes.build(tmp_path / "program", scenes.SOURCES / "scenes.c", "-O1", mode,
                           compiler="musl-gcc")
    for shadow, thread in blocked_threads(program, tmp_path):
        assert_reaches(thread, shadow)
        assert thread["stop"] == "end_of_stack", names(thread)
        if mode == "-static" and "main" in names(thread):
            assert names(thread)[1:5] == ["clock_nanosleep", "nanosleep", "sleep",
                                          "sleep_in_library"]


def test_a_constructor_of_a_library_ends_in_the_loader(tmp_path):
    """glibc's loader starts without a table, and calls before it clears the frame pointer."""
    run(tool("gcc"), "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "slow.so", input=(
        '#include <unistd.h>\n__attribute__((constructor)) static void early(void) '
        '{ write(1, "ready\\n", 6); pause(); }'))
    with running(tool("true"), env={"LD_PRELOAD": tmp_path / "slow.so"}) as process:
        [thread] = stack(process.pid)[0].values()
    assert "early" in names(thread) and thread["stop"] == "end_of_stack"
    assert not any(frame.get("guessed") for frame in thread["frames"])
    assert "/ld-" in thread["frames"][-1]["module"]


def test_a_stripped_program_on_musl(tmp_path):
    """Its outermost functions never return, and no symbol says where they begin."""
    twins = [scenes.build(tmp_path / name, scenes.SOURCES / "scenes.c", "-O1", "-static",
                          *NO_TABLES, *options, compiler="musl-gcc")
             for name, options in (("named", []), ("stripped", ["-s"]))]
    named, stripped = ([(pcs(thread), thread["stop"])
                        for _, thread in blocked_threads(twin, tmp_path)]
                       for twin in twins)
    assert stripped == named and {stop for _, stop in stripped} == {"end_of_stack"}


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_program_without_tables(tmp_path, level):
    program = scenes.build(tmp_path / "program", scenes.SOURCES / "scenes.c", level, *NO_TABLES)
    for shadow, thread in blocked_threads(program, tmp_path):
        assert_reaches(thread, shadow)
        assert thread["stop"] == "end_of_stack", names(thread)
