"""Every release must read the stored dumps of format 1 whole, and still write that format."""

import struct

import pytest

from compatibility import dumps, reader
from support.harness import backstair, backstair_json, built
from support.wine import wine  # noqa: F401

MINOR = 1
OFFSET_IN_GCORE = 14
# Each frame's function, file, line and offset, as scene_x86_64.c described them.
FRAMES = [("last", "unit.toy", 60, 0),
          ("fifth", "unit.toy", 50, 17),
          ("fourth", None, None, 17),
          ("third", None, None, 17),
          ("inner_inline", "deep.toy", 7, None),
          ("outer_inline", "größe.toy", 5, None),
          ("second", "unit.toy", 21, 17),
          ("first", "unit.toy", 10, 17),
          ("chained", None, None, 16),
          ("thunk", None, None, 16),
          ("win64", None, None, 17),
          ("from_object", None, None, 17),
          ("entry", None, None, 36)]
REGIONS = {"entry": 38, "object": 23, "win64": 23, "idle": 1, "unit": 192, "chained": 18,
           "thunks": 18, "overlay": 1}
ADDED_IN_1_1 = {"thunk", "thunks", "overlay"}
RECORD = {"id": "9007199254740993", "function": "first", "offset": 17, "stack_size": 40,
          "locations": [{"kind": "register", "size": 8, "register": "rbx"},
                        {"kind": "register", "size": 1, "register": "rax", "bit_offset": 8},
                        {"kind": "direct", "size": 8, "register": "rsp", "offset": 16},
                        {"kind": "indirect", "size": 8, "register": "rsp", "offset": 8},
                        {"kind": "constant", "size": 8, "value": "-5"},
                        {"kind": "constant", "size": 8, "value": "81985529216486895"}],
          "live_outs": [{"register": "rbx", "size": 8}]}

each_stored = pytest.mark.parametrize("dump, minor", [
    pytest.param(dumps.STORED / f"registry-1.{minor}.{kind}", minor, id=f"1.{minor}.{kind}")
    for minor in range(MINOR + 1) for kind in ("core", "dmp")])


def frames_of(minor):
    return [frame for frame in FRAMES if minor or frame[0] not in ADDED_IN_1_1]


def regions_of(minor):
    return {name: size for name, size in REGIONS.items() if minor or name not in ADDED_IN_1_1}


def assert_read_whole(dump, minor, first_offset=0):
    [thread] = backstair_json("stack", dump, "--no-guess")["threads"]
    frames, (first, *outer) = thread["frames"], frames_of(minor)
    assert [tuple(map(f.get, ("function", "file", "line", "offset"))) for f in frames] == [
        (*first[:3], first_offset), *outer]
    assert thread["stop"] == "end_of_stack"
    assert all(frame["jit"] and not frame["guessed"] for frame in frames)
    regions = {region["name"]: region for region in backstair_json("regions", dump)["regions"]}
    assert {name: region["size"] for name, region in regions.items()} == regions_of(minor)
    assert len(regions["unit"]["functions"]) == 6
    [record] = backstair_json("stackmap", dump)["records"]
    assert {key: record[key] for key in RECORD} == RECORD
    assert record["address"] == frames[7]["pc"]
    return frames


def assert_documented(dump, minor):
    frames = assert_read_whole(dump, minor)
    registries = reader.Registries(dumps.load_memory(dump))
    assert registries.minor == minor
    assert len(registries.headers) == 2 and len(registries.regions) == len(regions_of(minor))
    assert max(region.depth for region in registries.regions) >= 4
    pcs = [int(frame["pc"], 16) for frame in frames if not frame["inlined"]]
    found = [symbol for address in [pcs[0], *(pc - 1 for pc in pcs[1:])]
             for symbol in registries.holding(address).symbols(address)]
    assert found == [(None if name == "from_object" else name, *rest)
                     for name, *rest, _ in frames_of(minor)]
    kinds = {kind for region in registries.regions for kind in region.items}
    absent = set() if minor else {reader.CHAIN_INDEX}
    if dump.suffix == ".dmp":
        absent = {reader.EH_FRAME_HDR, reader.CHAIN_FRAME, reader.CHAIN_INDEX}
    assert kinds >= set(reader.KINDS) - absent
    thunks = [region.start for region in registries.regions if region.flags & reader.THUNKS]
    overlays = [struct.unpack_from("<Q", registries.memory[at], 56)[0] for at in registries.headers]
    assert len(thunks) == sum(overlays) == min(minor, 1)


@each_stored
def test_stored_dump(dump, minor):
    assert_documented(dump, minor)


@pytest.mark.parametrize("minor", range(MINOR + 1))
def test_stored_core_that_gdb_wrote(minor):
    assert_read_whole(dumps.STORED / f"registry-1.{minor}.gcore.xz", minor, OFFSET_IN_GCORE)


def test_this_release_writes_format_1(tmp_path):
    assert_documented(dumps.make_core(tmp_path), MINOR)


@pytest.mark.unsanitized  # the core of a sanitized process is huge
def test_this_release_leaves_format_1_in_gdb_s_core(tmp_path):
    core = dumps.make_gcore(tmp_path, built("registry_scene"), built("libbackstair.so"))
    assert_read_whole(core, MINOR, OFFSET_IN_GCORE)


@pytest.mark.slow
@pytest.mark.unsanitized  # the writer is the same Windows program
def test_this_release_writes_format_1_on_windows(wine, tmp_path):  # noqa: F811
    assert_documented(dumps.make_minidump(wine, tmp_path), MINOR)


@each_stored
def test_a_later_minor_version_opens(dump, minor, tmp_path):
    """With unknown items before and after the known ones, unknown flags and reserved fields."""
    memory = dumps.load_memory(dump)
    registries = reader.Registries(memory)
    for at in (registries.anchor, *registries.headers):
        struct.pack_into("<I", memory[at], 12, 999)
    for at in registries.headers:
        memory[at][56:128] = b"\xaa" * 72
    for index, region in enumerate(registries.regions):
        old = memory.pop(region.record)
        record = (old[:32] + struct.pack("<II8s", len(reader.KINDS) + 1, 3, b"new") + old[32:]
                  + struct.pack("<II", 0xFFFFFFFF, 0))
        struct.pack_into("<I", record, 12, len(record))
        record[25:32] = b"\xff" * 7
        moved = 0x30000000 + index * 0x10000
        memory[moved] = record
        struct.pack_into("<Q", memory[region.link[0]], region.link[1], moved + 1)
    assert_read_whole(dumps.with_memory(dump, memory, tmp_path), minor)


@each_stored
@pytest.mark.parametrize("where", ["anchor", "header"])
def test_an_unknown_major_version_is_refused(dump, minor, where, tmp_path):
    memory = dumps.load_memory(dump)
    registries = reader.Registries(memory)
    at = registries.anchor if where == "anchor" else registries.headers[0]
    struct.pack_into("<II", memory[at], 8, 2, 3)
    changed = dumps.with_memory(dump, memory, tmp_path)
    assert "format 2.3, and this release reads 1" in backstair("stack", changed).stderr
    [thread] = backstair_json("stack", changed, "--no-guess")["threads"]
    assert thread["stop"] == "no_module" and not any(frame["jit"] for frame in thread["frames"])
    assert not backstair_json("regions", changed)["regions"]


@each_stored
def test_the_check_notices_a_changed_line(dump, minor, tmp_path):
    memory = dumps.load_memory(dump)
    [unit] = [r for r in reader.Registries(memory).regions if reader.LINES in r.items]
    record = memory[unit.record]
    record[record.index(unit.items[reader.LINES]) + 8] += 1
    with pytest.raises(AssertionError, match="unit.toy', 11"):
        assert_read_whole(dumps.with_memory(dump, memory, tmp_path), minor)
