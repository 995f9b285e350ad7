"""Builds and runs the programs of tests/target, and holds traces against what they announce."""

import contextlib
import json
import os
import pathlib
import re
import select
import time

from support import cores, harness

SOURCES = harness.ROOT / "tests" / "target"
FLAGS = ["-O2", "-fomit-frame-pointer", "-D_GNU_SOURCE", "-pthread"]


def build(output, *words, compiler="gcc"):
    harness.run(harness.tool(compiler), *FLAGS, "-o", output, *words)
    return output


def build_library(output, *flags):
    return build(output, "-shared", "-fPIC", SOURCES / "through.c", *flags)


def unprivileged():
    """Words that start a command without root's capabilities."""
    if os.geteuid():
        return []
    return [harness.tool("setpriv"), "--bounding-set=-all", "--inh-caps=-all"]


def parse_announcements(lines):
    """Maps each thread to its own record of return addresses, and to glibc's backtrace."""
    found = {}
    for line in lines:
        if line.startswith("frames "):
            left, right = (part.split() for part in line.replace("(nil)", "0").split("|"))
            found[int(left[1])] = [[int(word, 16) for word in words] for words in (left[2:], right)]
    return found


@contextlib.contextmanager
def scene(*command, folder=None):
    with harness.running(*command, cwd=folder, preexec_fn=folder and cores.allow_cores) as process:
        process.expected = parse_announcements(process.lines)
        yield process


def crash(*command, folder):
    """Runs a scene that dies by itself. Returns its core and what it announced."""
    cores.need_kernel_cores()
    done = harness.run(*command, status=None, cwd=folder, preexec_fn=cores.allow_cores)
    return cores.find_core(folder), parse_announcements(done.stdout.splitlines())


def converse(process, text, until="ready"):
    """Sends text, and returns the lines that come back before `until`."""
    process.stdin.write(text.encode())
    lines = []
    while True:
        assert select.select([process.stdout], [], [], 120)[0], f"{process.args} hangs"
        line = process.stdout.readline().decode()
        assert line, f"{process.args} ended early: {lines}"
        if line.startswith(until):
            return lines
        lines.append(line.rstrip("\n"))


def probe(*arguments):
    return harness.running(harness.built("target_probe"), *arguments)


def ask_probe(operand, *commands):
    """The lines that target_probe prints for a list of commands."""
    text = "".join(f"{command}\n" for command in commands)
    return harness.run(harness.built("target_probe"), operand, input=text).stdout.splitlines()


def parse_walks(lines):
    """(thread, PCs, module names, stop) for each thread that target_probe walked."""
    walks = []
    for _, thread, *frames, stop in (line.split() for line in lines if line.startswith("thread ")):
        walks.append((int(thread), [int(frame.split(":")[0], 16) for frame in frames],
                      [frame.split(":")[1] for frame in frames], stop))
    return walks


def stack(*arguments, prefix=(), env=None):
    """The threads of `backstair stack` by ID, and its warnings."""
    done = harness.run(*prefix, harness.built("backstair"), "stack", *arguments, "--json", env=env)
    return {thread["id"]: thread for thread in json.loads(done.stdout)["threads"]}, done.stderr


def frames(thread):
    return [frame for frame in thread["frames"] if not frame.get("inlined")]


def pcs(thread):
    return [int(frame["pc"], 16) for frame in frames(thread)]


def names(thread):
    return [frame.get("function") for frame in frames(thread)]


def assert_exact(threads, expected):
    """Each parked thread has just the frames that glibc's backtrace saw, and none is a guess."""
    assert expected
    for number, (shadow, backtrace) in expected.items():
        thread = threads[number]
        assert pcs(thread)[1:] == backtrace
        assert backtrace[0] == shadow[0]
        assert thread["stop"] == "end_of_stack"
        assert not thread["frames"][-1]["guessed"]


GDB_WALK = """
for thread in gdb.selected_inferior().threads():
    thread.switch()
    frame, pcs = gdb.newest_frame(), []
    while frame:
        pcs.append(frame.pc())
        frame = frame.older()
    print("pcs", thread.ptid[1], *pcs)
"""


def gdb_pcs(*arguments):
    """Each thread's PCs according to gdb, which is kept from the DWARF that would add frames."""
    output = harness.run(harness.tool("gdb"), "-nx", "-batch", "-iex",
                         "set debug-file-directory /absent", *arguments,
                         "-ex", "set backtrace past-main on", "-ex", "set backtrace past-entry on",
                         "-ex", f"python exec({GDB_WALK!r})").stdout
    rows = [[int(word) for word in row.split()] for row in re.findall("^pcs (.*)", output, re.M)]
    return {row[0]: row[1:] for row in rows}


def status(pid, label):
    """A field of each thread's status file."""
    texts = [path.read_text() for path in pathlib.Path(f"/proc/{pid}/task").glob("*/status")]
    return [re.search(rf"^{label}:\s*(\S+)", text, re.M)[1] for text in texts]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)
