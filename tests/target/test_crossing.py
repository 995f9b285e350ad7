"""Traces across missing images, against those that the tables give when no file is missing."""

import signal

import pytest

from support import harness, scenes
from support.minidump import Minidump, lldb, save_core
from support.scenes import names, scene, stack

SOURCE = scenes.SOURCES / "crossing_scenes.c"
SORTER = ["park", "park_below_array", "compare", "sort", "sorter"]
FAULTER = ["park", "on_fault", "fault", "go_wrong", "faulter"]


def own_frames(thread, program):
    return [frame for frame in scenes.frames(thread) if frame.get("module", "").endswith(program)]


def assert_crossed(truths, guesses, program):
    """Returns the names in each thread's own frames. Each one is found, and no frame is false."""
    found = []
    for number, truth in truths.items():
        guess = guesses[number]
        if not truth["frames"]:
            continue
        assert truth["stop"] == "end_of_stack"
        assert [f["pc"] for f in own_frames(guess, program)] == [
            f["pc"] for f in own_frames(truth, program)]
        assert set(scenes.pcs(guess)) <= set(scenes.pcs(truth))
        first, second, *_ = scenes.frames(guess)
        assert (first["guessed"], second["guessed"], second["method"]) == (False, True, "scan")
        found.append(names({"frames": own_frames(guess, program)}))
    return found


def without_libc(path):
    edited = Minidump(path)
    for name in edited.modules():
        if name.startswith(("libc.so", "ld-linux")):
            edited.set_record(name, b"LEpB" + bytes(range(20)))
    return edited.save(path.with_suffix(".withheld"))


@pytest.mark.slow
@pytest.mark.parametrize("level", ["-O0", pytest.param("-O2", marks=pytest.mark.unsanitized)])
def test_windows_without_the_system_s_dlls(wine, tmp_path, level):
    program, dump = tmp_path / "crossing.exe", tmp_path / "scene.dmp"
    catcher = tmp_path / "catcher.obj"
    harness.run(harness.tool("clang-19"), "--target=x86_64-pc-windows-msvc", level, "-c",
                SOURCE.with_name("crossing_catcher.cpp"), "-o", catcher)
    harness.run(harness.tool("x86_64-w64-mingw32-gcc"), level, SOURCE, catcher, "-o", program,
                "-ldbghelp",  # mingw imports the handler only by its older name
                "-Wl,--defsym=__CxxFrameHandler3=__CxxFrameHandler,-u,__CxxFrameHandler")
    wine.run(program, wine.path(dump))
    truths, _ = stack(dump, "--no-lines", "--no-guess", "--search", wine.system32)
    writer, *_, faulter = truths  # in the order of their start, which their IDs need not follow
    del truths[writer]
    guesses, warnings = stack(dump, "--no-lines")
    raiser, catcher, *others = assert_crossed(truths, guesses, program.name)
    assert (raiser, others) == (["park", "on_fault", "raiser"], [SORTER, FAULTER])
    assert catcher[2:] == ["catch_and", "catcher"]
    for threads in (truths, guesses):
        assert [frame["function"] for frame in own_frames(threads[faulter], program.name)
                if frame.get("interrupted")] == ["fault"]
    assert {guesses[number]["stop"] for number in truths} == {"missing_image"}
    assert "ntdll.dll/" in warnings
    unguessed, _ = stack(dump, "--raw", "--no-guess")
    assert {len(unguessed[number]["frames"]) for number in truths} == {1}


@pytest.mark.parametrize("flags", [["-O0", "-fno-omit-frame-pointer", "-no-pie"], ["-O2"]])
def test_linux_without_libc(tmp_path, flags):
    program, dump = scenes.build(tmp_path / "crossing", SOURCE, *flags), tmp_path / "scene.dmp"
    with scene(program) as process:
        scenes.wait_until(lambda: set(scenes.status(process.pid, "State")) == {"S"})
        lldb(f"process attach -p {process.pid}", save_core(dump), "detach")
    truths, _ = stack(dump, "--no-lines", "--no-guess")
    found = assert_crossed(truths, stack(without_libc(dump), "--no-lines")[0], program.name)
    assert SORTER in found and FAULTER in found


@pytest.mark.parametrize("flags", [["-O0"], ["-O2", "-fno-omit-frame-pointer"], ["-O2"]], ids=str)
def test_linux_without_libc_or_the_program_s_tables(tmp_path, flags):
    """Chromium and Electron are built so."""
    program, dump = scenes.build(tmp_path / "crossing", SOURCE, *flags), tmp_path / "scene.dmp"
    with scene(program) as process:
        scenes.wait_until(lambda: set(scenes.status(process.pid, "State")) == {"S"})
        lldb(f"process attach -p {process.pid}", save_core(dump), "detach")
    truths, _ = stack(dump, "--no-lines", "--no-guess")
    harness.run(harness.tool("objcopy"), "-R.eh_frame", "-R.eh_frame_hdr", "-R.debug_frame",
                program)
    found = assert_crossed(truths, stack(without_libc(dump), "--no-lines")[0], program.name)
    assert SORTER in found and FAULTER in found


def test_aarch64_without_libc(tmp_path):
    program = scenes.build(tmp_path / "crossing", SOURCE, "-fno-omit-frame-pointer",
                           "-mbranch-protection=standard", compiler="aarch64-linux-gnu-gcc")
    root, dump = "/usr/aarch64-linux-gnu", tmp_path / "scene.dmp"
    qemu = [harness.tool("qemu-aarch64"), "-cpu", "max,pauth-impdef=on", "-s", "262144", "-L", root]
    with scene(*qemu, program, folder=tmp_path) as process:
        scenes.wait_until(lambda: set(scenes.status(process.pid, "State")) == {"S"})
        process.send_signal(signal.SIGABRT)
        process.wait(120)
    [core] = tmp_path.glob("qemu_*.core")
    lldb(f"platform select remote-linux --sysroot {root}", f"target create {program} -c {core}",
         save_core(dump))
    Minidump(dump).as_crashpad_writes().save(dump)
    truths, _ = stack(core, "--no-lines", "--no-guess", "--exe", program, "--sysroot", root)
    # QEMU's signal trampoline lies in no module, where the kernel's is in the vDSO.
    truths = {number: truth for number, truth in truths.items() if "fault" not in names(truth)}
    assert SORTER in assert_crossed(truths, stack(without_libc(dump), "--no-lines")[0], "crossing")
