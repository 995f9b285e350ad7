"""Cores: whole, cut, compressed, huge, moved, foreign and damaged."""

import dataclasses
import os
import re
import shutil
import signal
import struct
import types

import pytest

from support import cores, harness, scenes
from support.scenes import assert_exact, names, pcs, scene, stack


@pytest.fixture(scope="module")
def dump(program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dump")
    with scene(program, "threads", folder=folder) as process:
        core = cores.kernel_core(process, folder)
    return types.SimpleNamespace(core=core, expected=process.expected, pid=process.pid)


def refusal(*arguments, **options):
    return harness.backstair("stack", *arguments, status=1, **options).stderr


def test_kernel_core(dump, program):
    threads, warnings = stack(dump.core)
    assert_exact(threads, dump.expected)
    assert {n: pcs(t) for n, t in threads.items()} == scenes.gdb_pcs(program, dump.core)
    assert [thread.get("signal") for thread in threads.values()] == [signal.SIGABRT, None, None]
    assert threads[dump.pid]["name"] == "scenes"
    assert warnings == ""


def test_gcore(program, tmp_path):
    with scene(program, "threads") as process:
        core = harness.gcore(process.pid, tmp_path)
    threads, warnings = stack(core)
    assert_exact(threads, process.expected)
    assert not any("signal" in thread for thread in threads.values())
    assert warnings == ""
    os.truncate(core, core.stat().st_size // 2)  # gdb writes the registers last
    assert "no thread's registers are left: the core is cut short" in refusal(core)


def test_cut_core_gives_a_true_start_of_each_trace(dump, tmp_path):
    data = dump.core.read_bytes()
    stops = set()
    for size in sorted({segment.offset for segment in cores.Core(dump.core).segments})[:-1:2]:
        (tmp_path / "cut").write_bytes(data[:size])
        lines = scenes.ask_probe(tmp_path / "cut", "walk")
        assert f"the core is cut short (it has {size} bytes" in lines[0]
        walks = scenes.parse_walks(lines)
        assert len(walks) == 3
        for number, found, _, stop in walks:
            backtrace = dump.expected[number][1]
            assert found[1:] == backtrace[:len(found) - 1]
            assert stop == ("end_of_stack" if found[1:] == backtrace else "not_in_dump")
            stops.add(stop)
    assert len(stops) == 2


@pytest.mark.parametrize("size, cause", [(20, "ELF header is cut short"), (200, "program headers")])
def test_core_cut_within_its_headers(dump, tmp_path, size, cause):
    (tmp_path / "cut").write_bytes(dump.core.read_bytes()[:size])
    assert cause in refusal(tmp_path / "cut")


def test_core_without_first_pages_says_that_files_are_unproven(program, tmp_path):
    with scene(program, "threads", folder=tmp_path) as process:
        with open(f"/proc/{process.pid}/coredump_filter", "w") as file:
            file.write("0x3")
        core = cores.kernel_core(process, tmp_path)
    threads, warnings = stack(core)
    assert_exact(threads, process.expected)
    assert f"{program} is used without proof" in warnings


def test_zstd(dump, tmp_path):
    packed = tmp_path / "core.zst"
    harness.run(harness.tool("zstd"), dump.core, "-o", packed)
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    env = {"TMPDIR": scratch}
    assert stack(packed, env=env) == stack(dump.core)
    assert not list(scratch.iterdir())
    assert "set TMPDIR" in refusal(packed, env={"TMPDIR": tmp_path / "absent"})
    by_library = harness.run(harness.built("target_probe"), packed, status=1)
    assert "unpack it with zstd -d" in by_library.stderr

    data = packed.read_bytes()
    packed.write_bytes(data[:-20])
    threads, warnings = stack(packed, env=env)
    assert "zstd stream is cut short" in warnings and threads.keys() == dump.expected.keys()
    packed.write_bytes(data[:100] + bytes(100) + data[200:])
    assert "cannot be unpacked" in refusal(packed, env=env)


@pytest.mark.parametrize("is_cut", [False, True])
def test_more_than_65535_segments(dump, tmp_path, is_cut):
    core = cores.Core(dump.core)
    filler = cores.Segment(4, 0, cores.PAGE, b"")
    core.segments[:0] = [dataclasses.replace(filler, address=(1 << 32) + 2 * i * cores.PAGE)
                         for i in range(70000)]
    path = core.write(tmp_path / "many")
    header = harness.run(harness.tool("readelf"), "-h", path).stdout
    assert f"65535 ({len(core.segments) + 1})" in header
    if is_cut:  # the true count is in the last bytes
        os.truncate(path, path.stat().st_size - cores.SECTION.size)
    assert_exact(stack(path)[0], dump.expected)


def test_core_without_a_list_of_files(dump, tmp_path):
    core = cores.Core(dump.core)
    core.drop_notes(cores.NT_FILE)
    threads, warnings = stack(core.write(tmp_path / "bare"))
    assert_exact(threads, dump.expected)
    assert warnings == ""


@pytest.fixture
def moved(program, tmp_path):
    """A core whose program and library have gone from `origin` to `elsewhere`."""
    origin, elsewhere = tmp_path / "origin", tmp_path / "elsewhere"
    origin.mkdir()
    library = scenes.build_library(origin / "through.so", "-Wl,--build-id=0x0123456789")
    with scene(shutil.copy(program, origin), "library", library, folder=tmp_path) as process:
        core = cores.kernel_core(process, tmp_path)
    origin.rename(elsewhere)
    return types.SimpleNamespace(core=core, expected=process.expected, pid=process.pid,
                                 origin=origin, elsewhere=elsewhere)


def test_moved_core(moved, tmp_path):
    threads, warnings = stack(moved.core)
    assert (len(pcs(threads[moved.pid])), threads[moved.pid]["stop"]) == (1, "missing_image")
    assert re.search(rf"no file for {moved.origin}/scenes \(build ID [0-9a-f]+\).*--exe.*--search",
                     warnings)

    threads, warnings = stack(moved.core, "--exe", moved.elsewhere / "scenes")
    assert threads[moved.pid]["stop"] == "missing_image"
    assert "through.so (build ID 0123456789)" in warnings

    root, by_id = tmp_path / "root", tmp_path / "by-id"
    shutil.copytree(moved.elsewhere, f"{root}{moved.origin}")
    (by_id / ".build-id/01").mkdir(parents=True)
    shutil.copy(moved.elsewhere / "through.so", by_id / ".build-id/01/23456789")
    for options in (["--search", moved.elsewhere], ["--sysroot", root],
                    ["--search", by_id, "--exe", moved.elsewhere / "scenes"]):
        threads, warnings = stack(moved.core, *options)
        assert_exact(threads, moved.expected)
        assert "through" in names(threads[moved.pid]) and warnings == ""


@pytest.mark.parametrize("impostor", ["rebuilt", "debug file", "cut", "fifo"])
def test_wrong_file_is_never_used(moved, impostor):
    moved.origin.mkdir()
    shutil.copy(moved.elsewhere / "scenes", moved.origin)
    right, wrong = moved.elsewhere / "through.so", moved.origin / "through.so"
    if impostor == "rebuilt":
        scenes.build_library(wrong, "-Dthrough=imposer", "-Wl,--build-id=0x9876543210")
    elif impostor == "debug file":
        harness.run(harness.tool("objcopy"), "--only-keep-debug", right, wrong)
    elif impostor == "cut":
        wrong.write_bytes(right.read_bytes()[:cores.PAGE])
    else:
        os.mkfifo(wrong)
    threads, warnings = stack(moved.core)
    thread = threads[moved.pid]
    assert thread["stop"] == ("missing_image" if impostor == "fifo" else "mismatched_image")
    assert pcs(thread)[1:] == moved.expected[moved.pid][1][:len(pcs(thread)) - 1]
    assert "imposer" not in names(thread)
    assert ("not a regular file" if impostor == "fifo" else "is not the file that ran") in warnings
    assert_exact(stack(moved.core, "--search", moved.elsewhere)[0], moved.expected)


def test_file_without_a_build_id(program, tmp_path):
    library = scenes.build_library(tmp_path / "through.so", "-Wl,--build-id=none")
    with scene(program, "library", library, folder=tmp_path) as process:
        core = cores.kernel_core(process, tmp_path)
    threads, warnings = stack(core)
    assert_exact(threads, process.expected)
    assert "through.so is used without proof that it is the file that ran" in warnings
    scenes.build_library(library, "-Wl,--build-id=none", "-Dthrough=imposer")
    assert stack(core)[0][process.pid]["stop"] == "mismatched_image"


@pytest.mark.parametrize("machine, name", [(243, "RISC-V"), (21, "PowerPC64"), (999, "999")])
def test_other_cpus_are_refused_by_name(dump, tmp_path, machine, name):
    core = cores.Core(dump.core)
    core.machine = machine
    assert name in refusal(core.write(tmp_path / "foreign"))


def test_a_program_is_not_a_core(program):
    assert "not a core" in refusal(program)


@pytest.mark.parametrize("flags", [["-static"], ["-pie", "-mbranch-protection=pac-ret"]])
def test_aarch64_core_from_qemu(tmp_path, flags):
    compiler = "aarch64-linux-gnu-gcc"
    program = scenes.build(tmp_path / "built", scenes.SOURCES / "scenes.c", "-O1", *flags,
                           compiler=compiler)
    root = "/usr/aarch64-linux-gnu"
    qemu = [harness.tool("qemu-aarch64"), "-cpu", "max,pauth-impdef=on", "-s", "262144", "-L", root]
    with scene(*qemu, program, "plain", folder=tmp_path) as process:
        process.send_signal(signal.SIGABRT)
        process.wait(120)
    [core] = tmp_path.glob("qemu_*.core")
    program = program.rename(tmp_path / "moved")
    assert "name the program with --exe" in stack(core)[1]
    options = ["--exe", program, "--sysroot", root]
    assert_exact(stack(core, *options)[0], process.expected)

    # The kernel's note gives the signature's bits. A false one shows that it is obeyed.
    for mask, is_true in [(0x7F << 48, True), (0x7FFFFF << 32, False)] * (len(flags) - 1):
        noted = cores.Core(core)
        noted.notes.append((b"LINUX\0", cores.NT_ARM_PAC_MASK, struct.pack("<QQ", 0, mask)))
        thread = stack(noted.write(tmp_path / "noted"), *options)[0][process.pid]
        assert (pcs(thread)[1:] == process.expected[process.pid][1]) == is_true


@pytest.mark.parametrize("lists_files", [True, False])
def test_damaged_cores(dump, tmp_path, lists_files):
    core = cores.Core(dump.core)
    if not lists_files:
        core.drop_notes(cores.NT_FILE)
    path = core.write(tmp_path / "core")
    abuse = harness.built("target_abuse")
    refused, whole = map(int, harness.run(abuse, "mutate", path, 300).stdout.split())
    assert refused > 10 and whole > 100
    refused, whole = map(int, harness.run(abuse, "starve", path).stdout.split())
    assert refused > 10 and whole == 3
