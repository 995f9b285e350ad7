"""JIT registries and stack maps, found from outside."""

import pytest

from support import cores, harness, scenes
from support.scenes import converse, names, scene, stack

# The programs link the static library, and cores of a sanitized program are huge.
links_library = pytest.mark.unsanitized


def build_jit(folder, *flags):
    return scenes.build(folder / "jit", scenes.SOURCES / "jit_scenes.c", "-Wl,--gc-sections",
                        *flags, f"-I{harness.ROOT}/include", harness.built("libbackstair.a"))


@pytest.fixture(scope="module")
def jit():
    return harness.built("target_jit")


def regions(thread):
    assert thread["stop"] == "end_of_stack" and not thread["frames"][-1]["guessed"]
    return [frame["function"] for frame in thread["frames"] if frame.get("jit")]


@links_library
@pytest.mark.parametrize("flags", [["-s"], ["-s", "-static"], ["-static-pie", "-fuse-ld=lld"],
                                   ["-fuse-ld=mold"], ["-no-pie", "-fuse-ld=gold"]])
def test_registry_is_found(tmp_path, flags):
    with scene(build_jit(tmp_path, *flags), "replace", folder=tmp_path) as process:
        assert regions(stack(process.pid)[0][process.pid]) == ["first"]
        core = cores.kernel_core(process, tmp_path)
    assert regions(stack(core)[0][process.pid]) == ["first"]


@links_library
def test_two_copies_of_the_library(jit, tmp_path):
    with scene(jit, "replace", harness.built("libbackstair.so"), folder=tmp_path) as process:
        live = stack(process.pid)[0][process.pid]
        core = cores.kernel_core(process, tmp_path)
    assert regions(live) == regions(stack(core)[0][process.pid]) == ["other", "first"]
    assert "main" in names(live)
    refused, whole = harness.run(harness.built("target_abuse"), "starve", core).stdout.split()
    assert int(refused) and int(whole) == 1


def listed(lines):
    return [line.split()[1] for line in lines if line.startswith("module ")]


def test_region_retired_just_after_the_resume(jit):
    with scene(jit, "replace") as process, scenes.probe(process.pid) as probe:
        converse(process, "x")
        for name in ("first", "second"):
            [(_, _, modules, stop)] = scenes.parse_walks(converse(probe, "walk\n"))
            assert (modules[1], stop) == (name, "end_of_stack")
            assert listed(converse(probe, "regions\n")) == [name]
            converse(probe, "refresh\n")
        assert int(harness.run(harness.built("target_abuse"), "starve",
                               process.pid).stdout.split()[1]) == 1


@pytest.mark.parametrize("stacks_only", [False, True])
def test_snapshots_of_a_busy_jit_are_whole(jit, stacks_only):
    """A region lives for microseconds, so each is long gone by the time of its walk. Nothing makes
    the threads take turns, so the snapshots go on until each has been caught in its own."""
    commands = "refresh\nwalk\n" + "regions\n" * (not stacks_only)
    owners, seen = {}, set()
    with scene(jit, "churn", 2000 if stacks_only else 300) as process:
        for _ in range(10):
            lines = harness.run(harness.built("target_probe"), *["--stacks-only"] * stacks_only,
                                process.pid, input=commands * 100).stdout.splitlines()
            if not stacks_only:
                assert listed(lines).count("stays") == 300 * 100
                seen.update(listed(lines))
            for number, _, modules, stop in scenes.parse_walks(lines):
                assert stop == "end_of_stack"
                owners.setdefault(number, set()).update({"left", "right", "stays"} & set(modules))
            if {"left", "right"} <= set().union(*owners.values()):
                break
    if not stacks_only:
        assert seen == {"stays", "left", "right"}
    assert sorted(map(sorted, owners.values())) == [[], ["left"], ["right"]]


STACK_MAP = """
    .section .llvm_stackmaps, "aw"
    .balign 8
    .byte 3, 0, 0, 0
    .long 1, 0, 1
    .quad main, 8, 1
    .quad 42
    .long 0
    .short 0, 0
    .short 0, 0
    .long 0
    .section .note.GNU-stack, ""
"""


@pytest.mark.parametrize("mode", ["-pie", "-no-pie"])
def test_stack_map_of_a_file_is_relocated(scenes_object, tmp_path, mode):
    (tmp_path / "map.s").write_text(STACK_MAP)
    program = scenes.build(tmp_path / "program", scenes_object, tmp_path / "map.s", mode)
    with scene(program, "plain", folder=tmp_path) as process:
        thread = stack(process.pid)[0][process.pid]
        main = scenes.frames(thread)[names(thread).index("main")]
        live = harness.backstair_json("stackmap", process.pid)
        core = cores.kernel_core(process, tmp_path)
    for found in (live, harness.backstair_json("stackmap", core)):
        [record] = found["records"]
        assert record["id"] == "42"
        assert int(record["address"], 16) == int(main["pc"], 16) - main["offset"]
