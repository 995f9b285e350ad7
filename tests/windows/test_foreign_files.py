"""The Windows command reads Linux's files as the Linux command does."""

import json
import signal

import pytest

from support import aarch64, cores, harness, scenes
from support.wine import EACH_BUILD

pytestmark = [pytest.mark.unsanitized(reason="the Windows build has no sanitizers"),
              pytest.mark.slow, EACH_BUILD]


def on_windows(wine, command, path, *options):
    return json.loads(wine.run("backstair.exe", command, wine.path(path), *options,
                               "--json").stdout)


def assert_exact(report, process):
    scenes.assert_exact({thread["id"]: thread for thread in report["threads"]}, process.expected)


def test_x86_64_core_on_windows(wine, tmp_path):
    program = scenes.build(tmp_path / "built", scenes.SOURCES / "scenes.c", "-O1")
    with scenes.scene(program, "threads", folder=tmp_path) as process:
        core = cores.kernel_core(process, tmp_path)
    assert_exact(on_windows(wine, "stack", core, "--sysroot", wine.path("/")), process)


def test_aarch64_core_on_windows(wine, tmp_path):
    program = scenes.build(tmp_path / "built", scenes.SOURCES / "scenes.c", "-O1",
                           compiler="aarch64-linux-gnu-gcc")
    qemu, *words = aarch64.command(program, "plain")
    with scenes.scene(qemu, "-s", "262144", *words, folder=tmp_path) as process:
        process.send_signal(signal.SIGABRT)
        process.wait(120)
    [core] = tmp_path.glob("qemu_*.core")
    assert_exact(on_windows(wine, "stack", core, "--exe", wine.path(program),
                            "--sysroot", wine.path(aarch64.LIBC_ROOT)), process)


def compile_ir(folder, *options):
    source = """
        declare void @llvm.experimental.stackmap(i64, i32, ...)
        define void @f(i64 %n) uwtable {
            call void (i64, i32, ...) @llvm.experimental.stackmap(i64 4711, i32 8, i64 %n)
            ret void
        }"""
    harness.run(harness.tool("llc-19"), *options, "-filetype=obj", "-o", folder / "f.o",
                input=source)
    return folder / "f.o"


@pytest.mark.parametrize("triple", ["x86_64-linux-gnu", "x86_64-pc-windows-msvc",
                                    "arm64-apple-macosx13"])
def test_stack_maps_on_windows(wine, tmp_path, triple):
    path = compile_ir(tmp_path, f"-mtriple={triple}")
    report = on_windows(wine, "stackmap", path)
    assert report == harness.backstair_json("stackmap", path)
    assert [record["id"] for record in report["records"]] == ["4711"]


@pytest.mark.parametrize("table, flag", [(".eh_frame", "-fasynchronous-unwind-tables"),
                                         (".debug_frame", "-fno-asynchronous-unwind-tables")])
def test_dwarf_tables_on_windows(wine, tmp_path, table, flag):
    harness.run(harness.tool("gcc"), "-shared", "-fPIC", "-nostdlib", "-g", flag, "-xc", "-",
                "-o", tmp_path / "f.so", input="int f(int n) { return n + 1; }")
    report = on_windows(wine, "tables", tmp_path / "f.so")
    assert report == harness.backstair_json("tables", tmp_path / "f.so")
    assert [function["table"] for function in report["functions"]] == [table]
