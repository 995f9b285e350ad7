"""How programs are linked, and what has become of their files."""

import os
import re
import shutil

import pytest

from support import cores, harness, scenes
from support.scenes import assert_exact, names, pcs, scene, stack

LAYOUTS = [(linker, mode) for linker in ("bfd", "gold", "lld", "mold")
           for mode in ("-pie", "-no-pie", "-static", "-static-pie")
           if (linker, mode) != ("gold", "-static-pie")]  # gold cannot link one


def live_and_core(folder, *command):
    with scene(*command, folder=folder) as process:
        live = stack(process.pid)
        core = cores.kernel_core(process, folder)
    return process.expected, live, stack(core)


@pytest.mark.parametrize("linker, mode", LAYOUTS)
def test_layouts(scenes_object, tmp_path, linker, mode):
    harness.tool(f"ld.{linker}")
    program = scenes.build(tmp_path / "program", scenes_object, f"-fuse-ld={linker}", mode,
                           "-Wl,--build-id")
    expected, *traces = live_and_core(tmp_path, program, "threads")
    for threads, warnings in traces:
        assert_exact(threads, expected)
        assert all(names(thread)[:3] == ["park", "inner", "outer"] for thread in threads.values())
        assert warnings == ""


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
def test_library_layouts(program, tmp_path, linker):
    harness.tool(f"ld.{linker}")
    library = scenes.build_library(tmp_path / "lib rary\n.so", f"-fuse-ld={linker}")
    with scene(program, "library", library) as process:
        threads, _ = stack(process.pid)
        modules = scenes.ask_probe(process.pid, "modules")
    assert_exact(threads, process.expected)
    assert "through" in names(threads[process.pid])
    assert sum(line.startswith(f"module {tmp_path}") for line in modules) == 1


@pytest.mark.parametrize("flags", [["-s"], ["-s", "-static"], ["-Wl,--no-eh-frame-hdr", "-static"]])
def test_stripped_or_without_an_index(scenes_object, tmp_path, flags):
    program = scenes.build(tmp_path / "program", scenes_object, *flags)
    expected, *traces = live_and_core(tmp_path, program, "threads")
    for threads, _ in traces:
        assert_exact(threads, expected)


@pytest.mark.parametrize("mode", ["-pie", "-static"])
def test_musl(tmp_path, mode):
    program = scenes.build(tmp_path / "program", scenes.SOURCES / "scenes.c", "-O1", mode,
                           compiler="musl-gcc")
    expected, *traces = live_and_core(tmp_path, program, "threads")
    for threads, _ in traces:
        for number, (shadow, _) in expected.items():
            assert pcs(threads[number])[1:4] == shadow
            assert not any(frame["guessed"] for frame in threads[number]["frames"][:5])
        assert "main" in names(threads[min(expected)])


@pytest.mark.parametrize("place", ["within", "debuglink", "checksum", "build-id", "stale", "lost"])
def test_debug_frame(program, tmp_path, place):
    flags = ["-g", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables"]
    flags += ["-Wl,--build-id=" + ("none" if place in ("checksum", "stale") else "0xabcd")]
    library = scenes.build_library(tmp_path / "through.so", *flags)
    debug = tmp_path / (".build-id/ab/cd.debug" if place == "build-id" else "through.debug")
    debug.parent.mkdir(parents=True, exist_ok=True)
    if place != "within":
        objcopy = harness.tool("objcopy")
        harness.run(objcopy, "--only-keep-debug", library, debug)
        harness.run(objcopy, "--strip-debug", f"--add-gnu-debuglink={debug}", library)
    if place == "stale":
        debug.write_bytes(debug.read_bytes() + b"changed")
    if place == "lost":
        debug.unlink()
    with scene(program, "library", library) as process:
        thread = stack(process.pid, "--search", tmp_path)[0][process.pid]
    callers = scenes.frames(thread)[names(thread).index("through") + 1:]
    if place in ("stale", "lost"):
        assert all(frame["guessed"] for frame in callers)
    else:
        assert [frame["function"] for frame in callers[:2]] == ["library", "main"]
        assert thread["stop"] == "end_of_stack" and not callers[-1]["guessed"]


@pytest.mark.parametrize("packing", ["zlib", "zlib-gnu", "zstd", "damaged"])
def test_compressed_debug_frame(program, tmp_path, packing):
    padding = tmp_path / "padding.c"  # objcopy leaves a section alone that would not shrink
    padding.write_text("".join(f"int f{i}(void) {{ return {i}; }}" for i in range(50)))
    library = scenes.build_library(tmp_path / "through.so", padding, "-g",
                                   "-fno-asynchronous-unwind-tables", "-fno-unwind-tables")
    plain = harness.backstair("tables", library).stdout
    harness.run(harness.tool("objcopy"),
                f"--compress-debug-sections={packing.replace('damaged', 'zlib')}", library)
    sections = harness.run(harness.tool("readelf"), "-SW", library).stdout
    offset, flags = re.search(r"debug_frame +PROGBITS +\w+ (\w+) \w+ 00 +(C?)", sections).groups()
    assert flags or ".zdebug_frame" in sections
    if packing == "damaged":
        with library.open("r+b") as file:
            file.seek(int(offset, 16) + 30)
            file.write(bytes(8))
    with scene(program, "library", library) as process:
        threads, warnings = stack(process.pid, "--no-guess")
    if packing == "damaged":
        assert names(threads[process.pid])[-1] == "through"
        assert "is not used: its compressed data is damaged" in warnings
    else:
        assert "main" in names(threads[process.pid]) and not warnings
        assert harness.backstair("tables", library).stdout == plain


@pytest.mark.parametrize("privileged", [True, False])
@pytest.mark.parametrize("build_id", ["sha1", "none"])
@pytest.mark.parametrize("fate", ["deleted", "replaced"])
def test_files_of_a_live_process_have_changed(program, tmp_path, fate, build_id, privileged):
    """Without privilege the old library cannot be opened, and its tables come from memory."""
    prefix = [] if privileged else scenes.unprivileged()
    flag = f"-Wl,--build-id={build_id}"
    library = scenes.build_library(tmp_path / "through.so", flag)
    copy = shutil.copy(program, tmp_path / "program")
    with scene(*prefix, copy, "library", library) as process:
        os.unlink(copy)
        library.unlink()
        if fate == "replaced":
            shutil.copy(harness.tool("true"), copy)
            scenes.build_library(library, flag, "-DFRAME_SIZE=72", "-Dthrough=imposer")
        threads, _ = stack(process.pid, prefix=prefix)
    assert_exact(threads, process.expected)
    assert names(threads[process.pid])[:3] == ["park", "inner", "outer"]
    assert "through" in names(threads[process.pid])


def test_other_mount_and_pid_namespaces(program, tmp_path):
    unshare = [harness.tool("unshare"), "--map-root-user", "--mount", "--pid", "--kill-child"]
    if harness.run(*unshare, "true", status=None).returncode:
        pytest.skip("user namespaces are not allowed here")
    library = scenes.build_library(tmp_path / "through.so")
    inside = tmp_path / "inside"
    inside.mkdir()
    scenes.build_library(inside / "through.so", "-DFRAME_SIZE=72", "-Dthrough=imposer")
    script = ('mount -t tmpfs none "$1" && cp "$2" "$3" "$1" && '
              'exec "$1/scenes" library "$1/through.so"')
    with scene(*unshare, "sh", "-c", script, "sh", inside, program, library) as process:
        [pid] = process.expected
        threads, warnings = stack(pid)
        modules = scenes.ask_probe(pid, "modules")
    assert_exact(threads, process.expected)
    assert names(threads[pid])[0] == "park" and "through" in names(threads[pid])
    assert any(f" /proc/{pid}/root{inside}/through.so " in line for line in modules)
    assert warnings == ""
