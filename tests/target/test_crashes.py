"""Stacks that are odd or broken, live under a signal handler and in the kernel's core."""

import signal

import pytest

from support import cores, scenes
from support.scenes import assert_exact, names, pcs, scene, stack


@pytest.mark.parametrize("name", ["alternate_stack", "alternate_stack_within", "fiber"])
def test_other_stacks_in_a_core(program, tmp_path, name):
    with scene(program, name, folder=tmp_path) as process:
        core = cores.kernel_core(process, tmp_path)
    assert_exact(stack(core)[0], process.expected)


def assert_overflowed(thread, shadow):
    depth = names(thread).count("recurse")
    assert depth > 400
    first = names(thread).index("recurse")
    assert names(thread)[first + depth] == "overflow_here"
    assert pcs(thread)[first + depth + 1:][:3] == shadow[-3:]
    assert thread["stop"] == "end_of_stack"


def test_stack_overflow_in_a_core(program, tmp_path):
    core, expected = scenes.crash(program, "overflow", folder=tmp_path)
    [(number, (shadow, _))] = expected.items()
    threads, _ = stack(core)
    assert list(threads)[0] == number
    assert_overflowed(threads[number], shadow)
    assert pcs(threads[number]) == scenes.gdb_pcs(program, core)[number]


def test_stack_overflow_under_a_handler(program):
    with scene(program, "overflow", "handled") as process:
        threads, warnings = stack(process.pid)
    [(number, (shadow, backtrace))] = process.expected.items()
    assert pcs(threads[number])[1:][:len(backtrace)] == backtrace
    assert_overflowed(threads[number], shadow)
    assert warnings == ""


@pytest.fixture(scope="module", params=["-fomit-frame-pointer", "-fno-omit-frame-pointer"])
def either_program(request, tmp_path_factory):
    """With frame pointers there is a chain to follow, which would skip the culprit."""
    output = tmp_path_factory.mktemp("either") / "scenes"
    return scenes.build(output, "-O1", request.param, scenes.SOURCES / "scenes.c")


BAD_CALLS = pytest.mark.parametrize("kind", ["null", "wild", "data", "heap"])


def assert_culprit_is_shown(thread, wild_index, shadow):
    assert names(thread)[wild_index + 1] == "call_badly"
    assert pcs(thread)[wild_index + 2:][:3] == shadow[-3:]
    assert thread["stop"] == "end_of_stack"


@BAD_CALLS
def test_bad_call_in_a_core(either_program, tmp_path, kind):
    core, expected = scenes.crash(either_program, "bad_call", kind, folder=tmp_path)
    [(number, (shadow, backtrace))] = expected.items()
    thread = stack(core)[0][number]
    assert_culprit_is_shown(thread, 0, shadow)
    assert pcs(thread)[2:] == backtrace
    assert thread["signal"] == signal.SIGSEGV
    assert int(thread["fault_address"], 16) == pcs(thread)[0]


@BAD_CALLS
def test_bad_call_under_a_handler(either_program, kind):
    with scene(either_program, "bad_call", kind, "handled") as process:
        thread = stack(process.pid)[0][process.pid]
    assert names(thread)[:2] == ["park", "on_fault"]
    assert_culprit_is_shown(thread, 3, process.expected[process.pid][0])
