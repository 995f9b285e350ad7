"""The AArch64 build under qemu-user."""

import json
import signal
import struct

import pytest

from support import aarch64, cores, harness, scenes

# The cross builds have no sanitizers.
pytestmark = [pytest.mark.slow, pytest.mark.unsanitized]
builds = pytest.mark.parametrize("build", [aarch64.PLAIN, aarch64.SIGNED], ids=lambda b: b.name)
UNITS = ["backtrace", "cfi", "garbage", "frames", "orc", "stackmap_parse", "pdb", "regions",
         "win64", "reload"]
TRAPS = {"moved_link": 1, "no_key": 26, "a_key": 26, "b_key": 26}


@builds
@pytest.mark.parametrize("unit", UNITS)
def test_units(build, unit):
    assert "[  PASSED  ]" in aarch64.run(build.built(f"test_{unit}")).stderr


def walk_from_traps(build, function, trampoline, **options):
    """Returns whether any return address was signed."""
    output = aarch64.run(build.built("trapped"), function, trampoline, **options).stdout
    traps, signatures = map(int, output.split())
    assert traps == TRAPS[function]
    return signatures > 0


@builds
@pytest.mark.parametrize("trampoline", ["system", "described"])
@pytest.mark.parametrize("function", TRAPS)
def test_walks_from_each_stage_of_a_frame(build, function, trampoline):
    assert walk_from_traps(build, function, trampoline) == (function in ("a_key", "b_key"))


def test_signing_code_on_a_cpu_that_cannot_sign():
    assert not walk_from_traps(aarch64.SIGNED, "b_key", "system", cpu="cortex-a57")


def test_width_of_signatures_is_inferred_from_a_core(tmp_path):
    program = scenes.build(tmp_path / "built", scenes.SOURCES / "scenes.c", "-O1",
                           "-mbranch-protection=pac-ret+b-key", compiler="aarch64-linux-gnu-gcc")
    qemu, *words = aarch64.command(program, "plain")
    with scenes.scene(qemu, "-s", "262144", *words, folder=tmp_path) as process:
        process.send_signal(signal.SIGABRT)
        process.wait(120)
    [path] = tmp_path.glob("qemu_*.core")
    # As under a kernel with a smaller address space, signatures are made to reach below bit 48.
    core, widened = cores.Core(path), 0
    returns = set(process.expected[process.pid][1])
    for segment in core.segments:
        data = bytearray(segment.data)
        for index, [word] in enumerate(struct.iter_unpack("<Q", segment.data)):
            if word >> 48 and word % 2**48 in returns:
                struct.pack_into("<Q", data, 8 * index, word | 1 << 47)
                widened += 1
        segment.data = bytes(data)
    assert widened
    threads, _ = scenes.stack(core.write(tmp_path / "widened"), "--exe", program,
                              "--sysroot", aarch64.LIBC_ROOT)
    scenes.assert_exact(threads, process.expected)


def same_on_both_hosts(*arguments):
    """The command's JSON, which must not depend on the host."""
    ours = harness.backstair(*arguments, "--json").stdout
    assert aarch64.run(aarch64.PLAIN.built("backstair"), *arguments, "--json").stdout == ours
    return ours


def test_x86_64_core(tmp_path):
    program = scenes.build(tmp_path / "built", scenes.SOURCES / "scenes.c", "-O1")
    with scenes.scene(program, "threads", folder=tmp_path) as process:
        core = cores.kernel_core(process, tmp_path)
    output = aarch64.run(aarch64.PLAIN.built("backstair"), "stack", core, "--json").stdout
    report = json.loads(output)
    scenes.assert_exact({thread["id"]: thread for thread in report["threads"]}, process.expected)


def test_x86_64_tables():
    assert same_on_both_hosts("tables", harness.built("backstair")).count('"rsp+8"') > 100


@pytest.mark.parametrize("triple", ["x86_64-linux-gnu", "x86_64-pc-windows-msvc",
                                    "x86_64-apple-macosx13"])
def test_x86_64_stack_maps(tmp_path, triple):
    source = """
        declare void @llvm.experimental.stackmap(i64, i32, ...)
        define void @f(i64 %n) {
            call void (i64, i32, ...) @llvm.experimental.stackmap(i64 4711, i32 8, i64 %n)
            ret void
        }"""
    harness.run(harness.tool("llc-19"), f"-mtriple={triple}", "-filetype=obj",
                "-o", tmp_path / "f.o", input=source)
    assert '"4711"' in same_on_both_hosts("stackmap", tmp_path / "f.o")
