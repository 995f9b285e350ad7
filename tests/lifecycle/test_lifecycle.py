"""The edges of a process's life, one at a time and mixed at random."""

import os
import pathlib
import platform
import random
import re
import resource
import signal

import pytest
from support.harness import built, run, tool

pytestmark = [pytest.mark.skipif(platform.machine() != "x86_64", reason="x86-64 code"),
              pytest.mark.unsanitized(reason="ASan owns the heap, the limits and fatal signals")]

CANNOT_HERE = 77
BRIEF_AND_LONG = [2, pytest.param(600, marks=pytest.mark.long)]


def play(scene, folder, status):
    return run(built("lifecycle_edges"), scene, built("liblifecycle_plugin.so"), folder,
               status=status)


@pytest.mark.parametrize("scene", [
    "fork_without_memory", "fork_without_handlers", "fork_with_an_open_region",
    "calls_in_fork_handlers", "fork_behind_a_writer", "cancel_a_writer", "jump_from_a_diagnostic",
    "jumps_do_not_stop_freeing", "reload", "deny_write_execute", "first_walks", "protected_page",
    "unstarted_fiber"])
def test_scene(scene, tmp_path):
    done = play(scene, tmp_path, None)
    if done.returncode == CANNOT_HERE:
        pytest.skip("the kernel is too old")
    assert done.returncode == 0, done.stderr


def test_a_pending_cancellation_does_not_lose_a_crash(tmp_path):
    assert " crash_while_cancelled" in play("cancel_a_crash", tmp_path, -signal.SIGSEGV).stderr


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
    for _ in range(seconds // 2):
        done = run(tool("node"), script, 2000, cwd=tmp_path, preexec_fn=allow_cores,
                   env={"LD_PRELOAD": built("liblifecycle_sampler.so")})
        assert sum(map(int, re.findall(r"(?m)^sampled: (\d+) ", done.stderr))) > 100
