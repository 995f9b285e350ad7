"""Building the programs, waiting for them to block, and reading their traces."""

import contextlib
import pathlib
import re
import time

from support import harness

PROGRAMS = pathlib.Path(__file__).parent / "programs"
NEST = PROGRAMS / "nest.c"


def compile_program(source, output, *flags, compiler="gcc"):
    harness.run(harness.tool(compiler), "-D_GNU_SOURCE", *flags, source, "-o", output,
                cwd=output.parent)
    return output


def marks(source):
    """The line of each @mark."""
    return {name: number for number, line in enumerate(source.read_text().splitlines(), 1)
            for name in re.findall(r"@(\w+)(?: \*/)?$", line)}


def wait_until(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.005)


def is_asleep(stat):
    return stat.read_text(errors="replace").rpartition(")")[2].split()[0] == "S"


@contextlib.contextmanager
def blocked(*command, threads="*", **options):
    """Runs a program until it has said "ready" and its threads (or "{pid}" alone) sleep."""
    with harness.running(*command, **options) as process:
        tasks = pathlib.Path(f"/proc/{process.pid}/task")
        pattern = threads.format(pid=process.pid) + "/stat"
        wait_until(lambda: all(map(is_asleep, tasks.glob(pattern))), f"{command} blocks")
        yield process


def stack_of(*command, options=(), env=None):
    with blocked(*command) as process:
        return harness.backstair_json("stack", process.pid, *options, env=env)


def own_frames(trace, keep=None):
    """The first thread's frames between the C library's, with the calls inlined into them."""
    frames = trace["threads"][0]["frames"]
    keep = keep or (lambda frame: "libc.so" not in frame.get("module", ""))
    kept = {frame["pc"] for frame in frames[:-1] if not frame["inlined"] and keep(frame)}
    return [frame for frame in frames if frame["pc"] in kept]


def summary(frames):
    return [(frame.get("function"), frame.get("line"), frame["inlined"]) for frame in frames]


NEST_FRAMES = [(name, marks(NEST)[name], name in ("innermost", "between"))
               for name in ("wait_here", "innermost", "between", "holder", "main")]
