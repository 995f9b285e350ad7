"""Frames, threads, modules and tables, at each limit of docs/limits.md and one past it."""

import json
import re

import pytest

from limits.forge import BASE, CODE, STACK, Core, capped, words
from support import cores, minidump

pytestmark = pytest.mark.unsanitized  # A sanitizer cannot start under RLIMIT_AS.


def report(core, folder, *options):
    return json.loads(capped("stack", core.write(folder / "core"), "--json", *options).stdout)


@pytest.mark.parametrize("allowed, refused, detail", [
    ("steps_4096", "steps_4097", "over 4096 steps"),
    ("entries_64", "entries_65", "over 64 stack entries"),
    ("states_64", "states_65", "over 64 CFA states")])
def test_unwind_tables(library, tmp_path, allowed, refused, detail):
    core = Core().load_library(library).stack(words(library.inside("outermost")))
    core.thread(library.inside(allowed)).thread(library.inside(refused))
    whole, cut = report(core, tmp_path)["threads"]
    assert [frame["function"] for frame in whole["frames"]] == [allowed, "outermost"]
    assert whole["stop"] == "end_of_stack"
    assert len(cut["frames"]) == 1 and detail in cut["stop_detail"]


def test_moves_to_a_lower_stack(library, tmp_path):
    slots = [library.inside("outermost"), 0] + [library.inside("sinking"), 0] * 64
    core = Core().load_library(library).stack(words(0, 0, *slots))
    for moves in 64, 65:
        core.thread(library.inside("sinking"), STACK + 16 * moves)
    whole, cut = report(core, tmp_path)["threads"]
    assert (len(whole["frames"]), whole["stop"]) == (65, "end_of_stack")
    assert len(cut["frames"]) == 65 and "over 64 times" in cut["stop_detail"]


@pytest.mark.parametrize("function, allowed", [("laborious", 1000), ("steps_4096", 13000)])
def test_long_tables_at_every_frame(library, tmp_path, function, allowed):
    core = Core().load_library(library)
    core.stack(words(library.inside(function)) * 500_000 + words(library.inside("outermost")))
    core.thread(library.inside(function), STACK + 8 * (500_000 - allowed))
    core.thread(library.inside(function), STACK)
    core.thread(library.inside("plain"), STACK + 8 * 500_000)
    whole, cut, after = report(core, tmp_path, "--no-lines")["threads"]
    assert (len(whole["frames"]), whole["stop"]) == (allowed + 2, "end_of_stack")
    assert cut["stop"] == "bad_unwind_table" and "unusually long" in cut["stop_detail"]
    assert after["stop"] == "end_of_stack"


def frames_in(text):
    """Those that are printed, and those that are folded."""
    folded = re.findall(r"and (\d+) more of the same", text)
    return len(re.findall(r"^ +#\d+ ", text, re.M)) + sum(map(int, folded))


@pytest.mark.slow
def test_a_million_frames(library, tmp_path):
    limit = 1 << 20
    core = Core().load_library(library)
    core.stack(words(library.inside("plain")) * (limit - 1) + words(library.inside("outermost")))
    core.thread(library.inside("plain"), STACK + 8).thread(library.inside("plain"), STACK)
    whole, cut = capped("stack", core.write(tmp_path / "core"), "--no-lines").stdout.split("\n\n")
    assert re.search(rf"#{limit - 1} .* outermost\+0x1 +functions.so$", whole[-200:])
    assert frames_in(cut) == limit and "frame_limit: raise --max-frames" in cut[-200:]


@pytest.mark.slow
def test_threads_that_share_an_endless_stack(library, tmp_path):
    core = Core().load_library(library)
    for _ in range(2000):
        core.thread(library.inside("endless"), rbx=library.inside("endless"))
    text = capped("stack", core.write(tmp_path / "core"), "--group", "--no-lines").stdout
    deepest, last_deep, others = text.split("\n\n")
    assert deepest.startswith("8 threads") and last_deep.startswith("Thread 9")
    assert others.startswith("1991 threads") and frames_in(others) == 256
    assert "the limit on the frames of all threads together is reached" in others


@pytest.mark.slow
def test_a_hundred_thousand_threads(library, tmp_path):
    count = 100_000
    core = Core().load_library(library)
    core.stack(words(library.inside("plain"), library.inside("outermost")) * count)
    for index in range(count):
        core.thread(library.inside("plain"), STACK + 16 * index)
    text = capped("stack", core.write(tmp_path / "core")).stdout
    assert text.count("outermost+0x1") == count and "stops here" not in text
    dump = minidump.forge(tmp_path / "dump", [], [(0x1000, 0x8000)] * count, bytes(64))
    assert capped("stack", dump, "--group").stdout.startswith(f"{count} threads")


@pytest.mark.slow
def test_modules(library, tmp_path):
    limit = 65536
    core = Core().stack(words(0))
    headers = cores.HEADER.pack(core.ident, 3, core.machine, 1, 0, 64, 0, 0, 64, 56, 1, 0, 0, 0)
    headers += cores.SEGMENT.pack(cores.PT_LOAD, CODE, 0, 0, 0, 1, 1, cores.PAGE)
    for index in range(limit - 1):
        core.load(f"/dev/null/{index}", BASE + index * Core.SPAN, headers)
    for index in limit - 1, limit:
        base = BASE + index * Core.SPAN
        core.load_library(library, base).thread(library.inside("outermost", base))
    found = report(core, tmp_path, "--no-guess")
    assert [thread["stop"] for thread in found["threads"]] == ["end_of_stack", "no_module"]
    assert f"modules past the limit of {limit} are left out" in found["warnings"]


def test_modules_that_name_one_file(library, tmp_path):
    """Spelling its path in another way does not help, and each copy has its own addresses."""
    core = Core()
    for index in range(33):
        base = BASE + index * Core.SPAN
        core.load_library(library, base, "/" * (index % 3) + str(library.path))
        core.thread(library.inside("outermost", base))
    found = report(core, tmp_path)
    *whole, cut = found["threads"]
    assert {(thread["stop"], frame["function"], frame["offset"], frame["line"] > 0)
            for thread in whole for frame in thread["frames"]} == {
                ("end_of_stack", "outermost", 1, True)}
    assert cut["stop"] == "missing_image"
    assert "one file may stand for at most 32 modules" in found["warnings"][0]
