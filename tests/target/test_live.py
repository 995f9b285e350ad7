"""A live process: every thread's frames, and that it runs on as it was."""

import errno
import os
import pathlib
import platform
import signal
import subprocess

import pytest

from support import harness, scenes
from support.scenes import assert_exact, converse, names, pcs, scene, stack, status, wait_until


def test_every_thread_agrees_with_glibc_and_gdb(program):
    with scene(program, "threads") as process:
        wait_until(lambda: status(process.pid, "State") == ["S"] * 3)
        threads, warnings = stack(process.pid)
        assert status(process.pid, "TracerPid") == ["0"] * 3
        assert {n: pcs(t) for n, t in threads.items()} == scenes.gdb_pcs("-p", process.pid)
        assert stack(max(threads))[0].keys() == threads.keys(), "a thread stands for its process"
    assert_exact(threads, process.expected)
    assert [thread["name"] for thread in threads.values()] == ["scenes"] * 3
    assert warnings == ""


@pytest.mark.parametrize("name", ["plain", "alternate_stack", "alternate_stack_within", "fiber"])
def test_trace_is_of_the_moment_of_the_stop(program, name):
    with scene(program, name) as process, scenes.probe(process.pid) as probe:
        moved_on = scenes.parse_announcements(converse(process, "x"))
        lines = converse(probe, "walk\n")
        converse(probe, "refresh\n")
        [(_, later, _, _)] = scenes.parse_walks(converse(probe, "walk\n"))
    [(_, found, _, stop)] = scenes.parse_walks(lines)
    assert (found[1:], stop) == (process.expected[process.pid][1], "end_of_stack")
    assert len(lines) == 1, "no warning"
    assert later[1:] == moved_on[process.pid][1] != found[1:]


def test_first_thread_has_exited(program):
    with scene(program, "leader_exits") as process:
        wait_until(lambda: "Z" in status(process.pid, "State"))
        threads, _ = stack(process.pid)
    assert threads.keys() == process.expected.keys()
    assert_exact(threads, process.expected)


def test_threads_that_start_and_exit_are_not_missed(program):
    """Each thread starts the next and exits, so there is always one besides the first."""
    with scene(program, "relay") as process:
        lines = scenes.ask_probe(process.pid, *["refresh", "walk"] * 100)
    snapshots = [scenes.parse_walks(text.splitlines()) for text in "\n".join(lines).split("ready")]
    snapshots = [walks for walks in snapshots if walks]
    assert len(snapshots) == 100
    assert not [line for line in lines if "had to be stopped" in line]
    for first, *others in snapshots:
        assert first[1][1:] == process.expected[process.pid][1]
        assert others
        if platform.machine() == "x86_64":  # most have yet to leave clone3(), which has no table
            assert [stop for *_, stop in others] == ["end_of_stack"] * len(others)


def test_exec_during_the_snapshot_hangs_neither_side(program):
    with scene(program, "execs") as process:
        scenes.ask_probe(process.pid, *["refresh"] * 30)
        assert process.poll() is None


def test_uninterruptible_thread(program):
    with scene(program, "stuck") as process:
        wait_until(lambda: "D" in status(process.pid, "State"))
        threads, warnings = stack(process.pid)
        assert status(process.pid, "TracerPid") == ["0"] * 2
        converse(process, "x", until="released")
    [(number, (_, backtrace))] = process.expected.items()
    assert f"thread {number} is in an uninterruptible wait" in warnings
    assert threads[process.pid]["stop"] == "end_of_stack"
    if platform.machine() == "x86_64":  # elsewhere the return address is in an unknown register
        assert pcs(threads[number])[2:] == backtrace
        assert names(threads[number])[1] == "wait_for_child"


def assert_signals_were_kept(process):
    process.stdin.write(b"x")
    assert process.wait(120) == 0


def test_no_signal_is_lost(program):
    with scene(program, "signals") as process:
        scenes.ask_probe(process.pid, *["refresh"] * 100)
        assert_signals_were_kept(process)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_target_resumes_when_we_are_killed_midway(program, ending):
    def freeze_midway():
        probe.send_signal(signal.SIGCONT)
        wait_until(lambda: "t" in status(process.pid, "State"))
        probe.send_signal(signal.SIGSTOP)
        os.waitpid(probe.pid, os.WUNTRACED)
        return "t" in status(process.pid, "State")

    with scene(program, "signals") as process, scenes.probe(process.pid) as probe:
        probe.stdin.write(b"forever\n")
        wait_until(freeze_midway)
        probe.send_signal(ending)
        probe.send_signal(signal.SIGCONT)
        assert probe.wait(120) == -ending
        assert status(process.pid, "TracerPid") == ["0"] * 2
        assert_signals_were_kept(process)


def test_stopped_target_stays_stopped(program):
    with scene(program, "threads") as process:
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        assert_exact(stack(process.pid)[0], process.expected)
        wait_until(lambda: status(process.pid, "State") == ["T"] * 3)
        process.send_signal(signal.SIGCONT)
        wait_until(lambda: status(process.pid, "State") == ["S"] * 3)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 can restart the call")
@pytest.mark.parametrize("by_us", [True, False])
def test_epoll_wait_is_not_interrupted(program, by_us):
    with scene(program, "poll_once") as process:
        wait_until(lambda: status(process.pid, "State") == ["S"])
        if by_us:
            stack(process.pid)
            wait_until(lambda: status(process.pid, "State")[0] in "SZ")
            process.stdin.write(b"x")
        else:  # the control: any other stop ends the wait
            process.send_signal(signal.SIGSTOP)
            os.waitpid(process.pid, os.WUNTRACED)
            process.send_signal(signal.SIGCONT)
        assert process.wait(120) == (0 if by_us else errno.EINTR)


def test_vdso(program):
    with scene(program, "in_vdso") as process, scenes.probe(process.pid) as probe:
        def sample():
            converse(probe, "refresh\n")
            walks[:] = scenes.parse_walks(converse(probe, "walk\n"))
            return walks[0][2][0] == "[vdso]"
        walks = []
        wait_until(sample)
    backtrace = process.expected[process.pid][1]
    assert walks[0][1][-len(backtrace):] == backtrace


def test_without_a_stop_refresh_finds_new_libraries(program, tmp_path):
    library = scenes.build_library(tmp_path / "late.so")
    with scene(program, "late_library", library) as process:
        with scenes.probe("--no-stop", process.pid) as probe:
            before = converse(probe, "modules\n")
            converse(process, "x")
            converse(probe, "refresh\n")
            after = converse(probe, "modules\n")
            assert converse(probe, "walk\n") == []
    [new] = [line.split() for line in after if line not in before]
    assert new[1] == new[3] == str(library)
    assert f"Build ID: {new[5]}" in harness.run(harness.tool("readelf"), "-n", library).stdout


def refusal(pid, prefix=()):
    return harness.run(*prefix, harness.built("backstair"), "stack", pid, status=1).stderr


def test_missing_pid():
    unused = int(pathlib.Path("/proc/sys/kernel/pid_max").read_text()) + 1
    assert f"no such process: {unused}" in refusal(unused)
    assert "no such process" in refusal(2 ** 32 + os.getpid())


def test_zombie():
    with subprocess.Popen(["true"]) as process:
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        assert "has exited, and is a zombie" in refusal(process.pid)


def test_already_traced(program):
    with scene(program, "traced") as process:
        message = refusal(process.pid)
        assert f"already traced by {status(process.pid, 'TracerPid')[0]}; detach" in message


def test_denied_for_an_undumpable_process(program):
    with scene(*scenes.unprivileged(), program, "undumpable") as process:
        message = refusal(process.pid, scenes.unprivileged())
        converse(process, "x")
    assert "was denied" in message and "CAP_SYS_PTRACE" in message


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root to be another user")
def test_denied_for_another_user():
    with harness.running("sh", "-c", "echo ready; read line", user=65534, cwd="/") as process:
        assert "belongs to another user; run as" in refusal(process.pid, scenes.unprivileged())


def test_each_allocation_may_fail(program):
    with scene(program, "alternate_stack") as process:
        counts = harness.run(harness.built("target_abuse"), "starve", process.pid).stdout.split()
        converse(process, "x")
    assert int(counts[0]) > 10 and int(counts[1]) == 1
