"""The crash handler. `crasher` exits with 70 if anything allocates once it has begun to crash."""

import os
import re
import signal
import subprocess

import pytest
from support import harness
from support.wine import EACH_BUILD

pytestmark = pytest.mark.unsanitized(reason="ASan owns the heap and the fatal signals")

THROUGH_JIT = ["engine::fail()", "helper", "compiled"]


def crash(*arguments, status):
    return harness.run(harness.built("crasher"), *arguments, status=status)


def functions(text):
    return re.findall(r"(?m)^#\d+ +0x[0-9a-f]{16} ([^ +]+)", text)


def test_a_fault_is_traced_through_jit_frames_and_then_kills():
    text = crash("fault", status=-signal.SIGSEGV).stderr
    lines = text.splitlines()
    assert re.fullmatch(r"Thread \d+ crashed: SIGSEGV at address 0x18", lines[0])
    assert functions(text)[:4] == THROUGH_JIT + ["main"]
    assert lines[2].endswith(" helper at library.x:3 [inlined] [jit]")
    assert lines[3].endswith(" compiled+0x6 at script.x:12 (unit) [jit]")
    assert functions(lines[-1]) == ["_start"] and "guessed" not in text


def test_the_program_goes_by_a_path_that_addr2line_can_use():
    text = crash("fault", status=-signal.SIGSEGV).stderr
    path, offset = re.search(r"(?m)^#0 .* \((.+)\+(0x[0-9a-f]+)\)$", text).groups()
    assert path == os.path.realpath(harness.built("crasher"))
    lines = harness.run(harness.tool("addr2line"), "-f", "-e", path, offset).stdout.splitlines()
    assert lines[0] in ("fail", "_ZN6engine4failEv")


def test_the_guard_against_allocation_works():
    crash("allocate", status=70)


@pytest.mark.parametrize("how, number", [("abort", signal.SIGABRT), ("sent", signal.SIGBUS),
                                         ("trap", signal.SIGTRAP)])
def test_a_signal_that_would_not_recur_still_kills(how, number):
    text = crash(how, status=-number).stderr
    assert text.splitlines()[0].endswith(f" crashed: {number.name}")
    assert " ".join(THROUGH_JIT + ["main"]) in " ".join(functions(text))


@pytest.mark.parametrize("how, caller", [("overflow", "main"), ("thread-overflow", "run_thread")])
def test_an_overflow_shows_where_the_recursion_began(how, caller):
    text = crash(how, status=-signal.SIGSEGV).stderr
    assert int(re.search(r"\.\.\. and (\d+) more of the same", text)[1]) > 10000
    names = [name for name in functions(text) if name != "recurse"]
    assert names[:4] == THROUGH_JIT + [caller]


def test_the_earlier_handler_gets_the_same_fault():
    assert functions(crash("chain", status=71).stderr)[:3] == THROUGH_JIT


def test_a_closed_pipe_does_not_change_the_signal():
    reader, writer = os.pipe()
    os.close(reader)
    status = subprocess.call([harness.built("crasher"), "fault"], stderr=writer, timeout=60)
    os.close(writer)
    assert status == -signal.SIGSEGV


def test_printing_without_a_crash_escapes_names():
    text = crash("print", "a\x1b[2J\nb", status=0).stdout
    assert functions(text)[:4] == ["_ZN6engine4failEv", "helper", r"a\x1b[2J\x0ab", "main"]


@pytest.mark.slow
@EACH_BUILD
@pytest.mark.parametrize("way", ["", "handle", "foreign"])
def test_an_unhandled_exception_on_windows(wine, way):
    """A descriptor that the library's C runtime does not know stands for stderr."""
    done = wine.run("windows_crasher.exe", *way.split(), status=71)
    text, other = (done.stdout, done.stderr) if way == "handle" else (done.stderr, done.stdout)
    assert "#0" not in other
    assert re.search(r"(?m)^Thread \d+ crashed: access violation at address 0x18$", text)
    assert functions(text)[:4] == ["??", "helper", "compiled", "??"]
    assert text.count("windows_crasher.exe+0x") >= 2 and "stops here" not in text
