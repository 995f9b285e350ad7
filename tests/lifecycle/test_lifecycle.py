"""The edges of a process's life, one at a time and mixed at random."""

import os
import pathlib
import platform
import random
import re
import resource
import shutil
import signal
import time

import pytest
from support.harness import built, run, tool

pytestmark = [pytest.mark.skipif(platform.machine() != "x86_64", reason="x86-64 code"),
              pytest.mark.unsanitized(reason="ASan owns the heap, the limits and fatal signals")]

CANNOT_HERE = 77
BRIEF_AND_LONG = [2, pytest.param(600, marks=[pytest.mark.long, pytest.mark.timeout(900)])]


def play(scene, folder, status):
    return run(built("lifecycle_edges"), scene, folder, status=status)


@pytest.mark.parametrize("scene", [
    "fork_without_memory", "fork_without_handlers", "fork_with_an_open_region",
    "calls_in_fork_handlers", "fork_behind_a_writer", "fork_in_a_handler", "cancel_a_writer",
    "jump_from_a_diagnostic", "jumps_do_not_stop_freeing", "deny_write_execute", "file_size_limit",
    "no_table_no_lock", "throws_and_commits"])
def test_scene(scene, tmp_path):
    done = play(scene, tmp_path, None)
    if done.returncode == CANNOT_HERE:
        pytest.skip("the kernel is too old, or libgcc too new")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("scene", ["first_walks", "protected_page", "unstarted_fiber",
                                   "fiber_from_a_signal_stack", "workspaces_of_a_dead_thread",
                                   "last_stack_loads_no_more"])
def test_walks(scene):
    run(built("lifecycle_walks"), scene)


@pytest.mark.parametrize("scene, env", [
    ("reload", {}), ("other_namespaces", {}), ("create_in_a_constructor", {}),
    pytest.param("walks_of_many_threads", {}, marks=pytest.mark.long),
    ("overlapping_reloads", {"BACKSTAIR_GDB": 1, "BACKSTAIR_JITDUMP": 1})])
def test_copies(scene, env, tmp_path):
    plugin = built("liblifecycle_plugin.so")
    run(built("lifecycle_copies"), scene, plugin, shutil.copy(plugin, tmp_path),
        env={"JITDUMPDIR": tmp_path, **env})


@pytest.mark.parametrize("scene", ["cancel_a_crash", "signals_during_a_crash"])
def test_what_is_pending_does_not_lose_a_crash(scene, tmp_path):
    assert " crash_while_cancelled" in play(scene, tmp_path, -signal.SIGSEGV).stderr


def test_a_crash_waits_for_a_slow_reader(tmp_path):
    lines = play("crash_into_a_full_pipe", tmp_path, 0).stderr.splitlines()
    assert "SIGABRT" in lines[0] and " _start" in lines[-1]


def test_an_overflow_by_a_cycle_is_folded(tmp_path):
    lines = play("overflow", tmp_path, -signal.SIGSEGV).stderr.splitlines()
    assert len(lines) < 30 and " _start" in lines[-1]
    assert int(re.match(r"#(\d+)", lines[-1])[1]) > 10000


@pytest.mark.parametrize("seconds", BRIEF_AND_LONG)
def test_mix(seconds, tmp_path):
    seed = os.environ.get("BKS_SEED", 1 if seconds < 60 else random.getrandbits(32))
    print(f"BKS_SEED={seed}")
    print(run(built("lifecycle_mix"), built("liblifecycle_plugin.so"), seed, seconds,
              env={"TMPDIR": tmp_path}, timeout=seconds + 200).stdout)


def allow_cores():
    most = resource.getrlimit(resource.RLIMIT_CORE)[1]
    resource.setrlimit(resource.RLIMIT_CORE, (most, most))


@pytest.mark.parametrize("seconds", BRIEF_AND_LONG)
def test_node_under_a_timer(seconds, tmp_path):
    """A core stays in tmp_path, if the system writes cores to the working directory."""
    script = pathlib.Path(__file__).with_name("busy.js")
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        done = run(tool("node"), script, 2000, cwd=tmp_path, preexec_fn=allow_cores,
                   env={"LD_PRELOAD": built("liblifecycle_sampler.so")})
        assert sum(map(int, re.findall(r"(?m)^sampled: (\d+) ", done.stderr))) > 100
