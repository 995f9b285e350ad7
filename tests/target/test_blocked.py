"""Looking at a process does not end the system calls that its threads wait in."""

import contextlib
import pathlib

import pytest

from support.harness import backstair, backstair_json, run, running, tool
from support.scenes import status, wait_until

WAITS = {"in_write", "in_recv", "in_epoll_wait", "in_sigwaitinfo"}


@contextlib.contextmanager
def waiting(folder, *flags):
    run(tool("gcc"), "-D_GNU_SOURCE", *flags, pathlib.Path(__file__).with_name("blocked.c"),
        "-o", folder / "blocked")
    with running(folder / "blocked") as process:
        wait_until(lambda: status(process.pid, "State") == ["S"] * 5)
        yield process


def calls_that_returned(process):
    wait_until(lambda: set(status(process.pid, "State")) == {"S"})
    process.stdin.write(b"\n")
    return int(process.stdout.readline())


def ends_and_names(process, *options):
    threads = backstair_json("stack", process.pid, *options, status=None)["threads"]
    return ({thread["stop"] for thread in threads},
            {frame.get("function") for thread in threads for frame in thread["frames"]})


def test_blocked_threads_are_read_where_they_lie(tmp_path):
    with waiting(tmp_path, "-O1", "-fomit-frame-pointer") as process:
        ends, names = ends_and_names(process)
        backstair("regions", process.pid)
        assert calls_that_returned(process) == 0
    assert ends == {"end_of_stack"} and WAITS <= names


@pytest.mark.parametrize("options", [[], ["--no-disturb"]])
def test_a_trace_that_needs_a_frame_pointer_needs_a_stop(tmp_path, options):
    with waiting(tmp_path, "-O0") as process:
        ends, names = ends_and_names(process, *options)
        assert (calls_that_returned(process) == 0) == bool(options)
    assert WAITS <= names and (ends == {"end_of_stack"}) != bool(options)
