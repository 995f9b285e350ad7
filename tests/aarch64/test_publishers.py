"""The example's code and a frame-pointer relay on AArch64, as others see them under qemu-user."""

import contextlib
import fractions
import re
import resource
import signal
import struct
import subprocess
import time

import pytest

from support import aarch64, debuggers, perf
from support.harness import run, tool

# These programs are cross-built, so the sanitized build has no part in them.
pytestmark = [pytest.mark.slow, pytest.mark.unsanitized]

CALLERS = ["leaf", "middle", "middle", "main", "relay"]
EM_AARCH64, CODE_LOAD, UNWINDING_INFO = 183, 0, 4
# The columns are the CFA, x29, x30 and d8.
RELAY_ROWS = {0: "sp+0 u u u", 4: "sp+32 c-32 c-24 u", 8: "sp+32 c-32 c-24 c-16",
              12: "x29+32 c-32 c-24 c-16", 40: "x29+32 c-32 c-24 u",
              44: "sp+0 u u u"}
# The example signs return addresses, which does nothing on the older CPU.
either_cpu = pytest.mark.parametrize("cpu", [aarch64.CPU, "cortex-a57"])


def qemu(cpu=aarch64.CPU):
    return [tool("qemu-aarch64"), "-L", aarch64.LIBC_ROOT, "-cpu", cpu]


def host(folder, action, cpu=aarch64.CPU, **options):
    return run(*qemu(cpu), folder / "host", folder / "stack.expr", action, **options,
               preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (0, 0)))


@either_cpu
def test_the_demo_prints_a_whole_trace_and_its_result(arm_programs, cpu):
    lines = run(*qemu(cpu), "./example", "demo.expr", 12, cwd=arm_programs).stdout.splitlines()
    assert [line.split()[2] for line in lines[1:5]] == ["descend", "descend", "descend", "main"]
    assert lines[-2:] == ["end_of_stack", str(144 * 144 // 12)]


def test_a_frame_too_large_for_one_immediate(arm_programs, tmp_path):
    lines = ["inline f0(x) = trace(x)"]
    lines += [f"inline f{i + 1}(x) = {'1 + (' * 20}f{i}(x){')' * 20}" for i in range(30)]
    (tmp_path / "deep.expr").write_text("\n".join([*lines, "main(n) = print(f30(n))"]))
    output = run(*qemu(), arm_programs / "example", tmp_path / "deep.expr", 7).stdout
    assert output.splitlines()[-2:] == ["end_of_stack", "607"]


def test_the_emitter_computes_what_python_does(arm_programs, tmp_path):
    numbers = [0, 1, -1, 7, -7, 0x12345, 0x123456789abcdef, -2**63 + 1, 2**63 - 1]
    operators = {"+": lambda a, b: a + b, "-": lambda a, b: a - b, "*": lambda a, b: a * b,
                 "/": lambda a, b: int(fractions.Fraction(a, b)), "<": lambda a, b: int(a < b)}
    lines, expected = [], []
    for index, (sign, compute) in enumerate(operators.items()):
        pairs = [(a, b) for a in numbers for b in numbers if b or sign != "/"]
        calls = (f"print(apply{index}(0 - {max(-a, 0)} + {max(a, 0)}, {max(-b, 0)}, {max(b, 0)}))"
                 for a, b in pairs[index % 2::2])
        lines += [f"apply{index}(a, less, more) = a {sign} (more - less)",
                  f"all{index}(n) = {' + '.join(calls)}"]
        expected += [(compute(a, b) + 2**63) % 2**64 - 2**63 for a, b in pairs[index % 2::2]]
    lines.append("main(n) = " + " + ".join(f"all{i}(n)" for i in range(len(operators))))
    (tmp_path / "all.expr").write_text("\n".join(lines))
    output = run(*qemu(), arm_programs / "example", tmp_path / "all.expr").stdout
    assert [*map(int, output.split())] == expected


@either_cpu
def test_exceptions_and_backtrace_cross_the_frames(arm_programs, cpu):
    assert host(arm_programs, "throw", cpu).stdout == "caught\n"
    glibc, ours, result = host(arm_programs, "trace", cpu).stdout.splitlines()
    assert glibc.split()[:7] == ["native", *CALLERS, "native"]
    assert (ours, result) == (glibc, "43")


def test_without_the_publisher_only_our_own_walk_crosses_them(arm_programs):
    off = {"BACKSTAIR_UNWINDER": 0}
    assert "terminate" in host(arm_programs, "throw", env=off, status=-signal.SIGABRT).stderr
    glibc, ours, _ = host(arm_programs, "trace", env=off).stdout.splitlines()
    assert glibc == "native leaf" and ours.split()[1:6] == CALLERS


def jitdump_functions(data):
    """Each function's address, code and .eh_frame, by name."""
    functions, frames = {}, None
    at = struct.unpack_from("<I", data, 8)[0]
    while at < len(data):
        kind, size = struct.unpack_from("<II", data, at)
        body, at = data[at + 16:at + size], at + size
        if kind == UNWINDING_INFO:
            total, header = struct.unpack_from("<QQ", body)
            frames = body[24:24 + total - header]
        elif kind == CODE_LOAD:
            address, length = struct.unpack_from("<QQ", body, 16)
            name, _, code = body[40:].partition(b"\0")
            functions[name.decode()], frames = (address, code[:length], frames), None
    return functions


def rows_in(text):
    """The rows that `readelf -wF` printed, by signed address."""
    rows = re.findall(r"^([0-9a-f]{16}) (\w+\+\d+ +\S.*?) *$", text, re.M)
    return {(int(at, 16) + 2**63) % 2**64 - 2**63: " ".join(row.split()) for at, row in rows}


def readelf_rows(frames, folder):
    (folder / "frames").write_bytes(frames)
    run(tool("aarch64-linux-gnu-objcopy"), "-Ibinary", "-Oelf64-littleaarch64", "--rename-section",
        ".data=.eh_frame", "frames", "frames.o", cwd=folder)
    return rows_in(run(tool("aarch64-linux-gnu-readelf"), "-wF", folder / "frames.o").stdout)


def test_the_perf_map_and_jitdump(arm_programs, tmp_path):
    on = {"BACKSTAIR_PERF_MAP": 1, "BACKSTAIR_JITDUMP": 1, "JITDUMPDIR": tmp_path}
    pid, relay = host(arm_programs, "locate", env=on).stdout.split()[:2]
    with perf.perf_maps() as path_of:
        lines = [line.split() for line in path_of(pid).read_text().splitlines()]
    mapped = {name: (int(start, 16), int(size, 16)) for start, size, name in lines}
    assert mapped.keys() == set(CALLERS) and mapped["relay"] == (int(relay, 16), 48)

    data = (tmp_path / f"jit-{pid}.dump").read_bytes()
    assert struct.unpack_from("<I", data, 12) == (EM_AARCH64,)
    functions = jitdump_functions(data)
    assert {name: (at, len(code)) for name, (at, code, _) in functions.items()} == mapped
    _, code, frames = functions["relay"]
    assert code.endswith(struct.pack("<I", 0xd65f03c0))
    rows = readelf_rows(frames, tmp_path)  # perf puts the table right after the code
    assert {at + len(code): row for at, row in rows.items()} == RELAY_ROWS


def test_the_objects_for_debuggers(arm_programs, tmp_path):
    host(arm_programs, "objects", cwd=tmp_path)
    assert not list(tmp_path.iterdir())
    output = host(arm_programs, "objects", cwd=tmp_path, env={"BACKSTAIR_GDB": 1}).stdout
    relay = int(output.split()[1], 16)
    symbols, rows = {}, {}
    for path in tmp_path.iterdir():
        done = run(tool("aarch64-linux-gnu-readelf"), "-hW", "-wFiL", path)
        assert re.search(r"Machine: +AArch64", done.stdout) and not done.stderr
        listing = run(tool("aarch64-linux-gnu-objdump"), "-t", path).stdout
        symbols |= {name: path for name in re.findall(r" F .* (\w+)$", listing, re.M)}
        rows |= rows_in(done.stdout)
    assert symbols.keys() == set(CALLERS)
    assert {at - relay: row for at, row in rows.items() if 0 <= at - relay < 48} == RELAY_ROWS


@contextlib.contextmanager
def waiting_for_a_debugger(folder, socket, published, cpu):
    """The host program, held at its start by qemu-user's stub."""
    command = [*qemu(cpu), "-E", f"BACKSTAIR_GDB={int(published)}", "-g", socket,
               folder / "host", folder / "stack.expr", "return"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            while not is_listening(socket):
                assert process.poll() is None
                time.sleep(0.02)
            yield
        finally:
            process.kill()


def gdb_frames(folder, socket, published):
    steps = [f"set sysroot {aarch64.LIBC_ROOT}", f"set solib-search-path {folder}", "set width 0",
             f"target remote {socket}", "break act", "continue", "bt 12"]
    gdb = [tool("gdb-multiarch"), "-nx", "-batch", *(f"-ex={step}" for step in steps)]
    with waiting_for_a_debugger(folder, socket, published, "cortex-a57"):
        (frames,) = debuggers.gdb_traces(run(*gdb, folder / "host").stdout)
    return [(name, line) for name, _, line in frames]


def lldb_frames(folder, socket, published):
    steps = [f"settings set target.exec-search-paths {folder} {aarch64.LIBC_ROOT}/lib",
             f"target modules search-paths add /lib {aarch64.LIBC_ROOT}/lib",
             f"process connect --plugin gdb-remote unix-connect://{socket}",
             "breakpoint set --name act", "continue", "bt 12"]
    with waiting_for_a_debugger(folder, socket, published, "cortex-a57"):
        output = debuggers.lldb(steps, program=folder / "host")
    assert debuggers.lldb_traces(output), output
    return [(name, line) for name, _, line in debuggers.lldb_traces(output)[-1]]


def is_listening(socket):
    with open("/proc/net/unix", errors="replace") as table:
        return any(row[3] == "00010000" and row[-1] == str(socket) for row in map(str.split, table))


@pytest.mark.parametrize("frames", [gdb_frames, lldb_frames])
def test_debuggers_show_the_frames_only_with_the_publisher(arm_programs, tmp_path_factory, frames):
    folder = tmp_path_factory.mktemp("gdb")  # a socket's path must be short
    expected = [("innermost", 2), ("wrapper", 5), ("leaf", 9), ("middle", 13), ("middle", 12),
                ("main", 16), ("relay", None), ("run", None)]
    assert frames(arm_programs, folder / "on", True)[1:9] == expected
    assert frames(arm_programs, folder / "off", False)[:2] == [("act", None), (None, None)]
