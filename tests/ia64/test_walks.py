"""Walks from every instruction slot that a program runs, against the calls that it really made."""

import struct

import pytest

from ia64.binutils import PT_LOAD, PT_UNWIND, instructions, link, segments, symbols
from ia64.machine import Machine
from ia64.test_tables import DAMAGE, with_records
from support import harness
from support.cores import NT_FILE, PAGE, Core, Segment

STACKS, SPACING = 0x6000000000000000, 0x100000


class Program:
    def __init__(self, path, bias=0):
        self.path, self.bias = path, bias
        self.at = {name: address + bias for name, address in symbols(path).items()}
        self.code = {ip + bias: (predicate, name, [
            f"{int(each, 16) + bias:x}" if name.startswith("br.") and len(each) > 2 else each
            for each in operands])
            for ip, (predicate, name, operands) in instructions(path).items()}

    def start(self, index=0):
        """Each has stacks of its own, and meets the NaT words at other places."""
        base = STACKS + index * SPACING
        return Machine(self.code, self.at, self.at["_start"], base + SPACING // 2,
                       base + 0x1000 + index % 63 * 8)

    def core(self, machines, name="core", change=lambda core: None):
        """As from Linux, it holds only the first page of the program."""
        address, text = segments(self.path, PT_LOAD)[0]
        start, size = address + self.bias, -(-len(text) // PAGE) * PAGE
        core = Core.empty()
        core.machine = 50
        core.notes = [each.status_note(pid) for pid, each in enumerate(machines, 1)]
        core.notes.append((b"CORE\0", NT_FILE, struct.pack("<5Q", 1, PAGE, start, start + size, 0)
                           + bytes(self.path) + b"\0"))
        core.segments = [Segment(5, start, size, self.path.read_bytes()[:PAGE])]
        core.segments += [Segment(6, at, len(data), data)
                          for each in machines for at, data in each.extents()]
        change(core)
        return core.write(self.path.with_name(name))


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return Program(link(tmp_path_factory.mktemp("ia64") / "walk", '.include "walk.s"\n'))


@pytest.fixture(scope="module")
def moments(program):
    """A machine for each step, stopped before it."""
    machines = [program.start()]
    while not machines[-1].has_stopped:
        machines.append(program.start(len(machines)).run(len(machines)))
    return machines[:-1]


def probe(*arguments):
    """The frames and the stop of each thread."""
    lines = harness.run(harness.built("ia64_probe"), *arguments).stdout.splitlines()
    return [([{name: int(value, 16) for name, value in (word.split("=") for word in frame.split())}
              for frame in frames], stop)
            for *frames, stop in (line.split("| ") for line in lines)]


def check(frames, machine):
    """Between its first and last save of a class, a table cannot tell which have been made."""
    truth = machine.trace()
    may_be_lost = set()
    if machine.symbols["spill_area"] < machine["ip"] < machine.symbols["spill_area"] + 0xa0:
        may_be_lost = {"r4", "r7", "b2", "b5"}
    assert len(frames) == len(truth)
    for frame, true in zip(frames, truth):
        expected = {name: true[name] for name in true if name in frame or name not in may_be_lost}
        assert {name: frame.get(name) for name in expected} == expected


def test_every_register_of_every_frame_at_every_slot(program, moments):
    walks = probe(program.core(moments))
    assert len(walks) == len(moments) > 500
    for machine, (frames, stop) in zip(moments, walks):
        check(frames, machine)
        assert stop == "end_of_stack"
    assert set(program.at.values()) & set(program.code) <= {each["ip"] for each in moments}


def test_a_users_accessors(program, moments):
    """Without read_register, only the frames that keep something in a scratch register suffer."""
    [(table, entries)] = segments(program.path, PT_UNWIND)
    walks = probe(program.core(moments), segments(program.path, PT_LOAD)[0][0], table, len(entries))
    in_scratch = range(program.at["in_scratch"], program.at["two_exits"])
    for machine, (frames, stop) in zip(moments, walks):
        if machine["ip"] not in in_scratch or stop != "unknown_register":
            check(frames, machine)
            assert stop == "end_of_stack"
    assert "unknown_register" in {stop for _, stop in walks}


def threads(core):
    return harness.backstair_json("stack", core)["threads"]


def names(thread):
    return [frame.get("function") for frame in thread["frames"]]


def run_to(program, name, times=1):
    machine = program.start()
    while times:
        machine.step()
        times -= machine["ip"] == program.at[name]
    return machine


@pytest.mark.parametrize("options, bias", [
    ([], 0), (["-shared", "-Bsymbolic"], 0x2000000000040000)])
def test_the_command_names_the_frames(tmp_path, options, bias):
    program = Program(link(tmp_path / "walk", '.include "walk.s"\n', *options), bias)
    core = program.core([run_to(program, "handler"), run_to(program, "handle_interrupt")])
    document = harness.backstair_json("stack", core)
    assert document["target"]["arch"] == "ia64"
    rest = ["disturbed_deeper", "disturbed", "_start"]
    assert [names(each) for each in document["threads"]] == [
        ["handler", "trampoline", *rest],
        ["handle_interrupt", "leave_kernel", "disturbed_leaf", *rest]]
    assert {(frame["method"], frame["guessed"]) for each in document["threads"]
            for frame in each["frames"][1:]} == {("ia64", False)}


def test_deep_recursion_that_never_moves_the_sp(tmp_path):
    text = '.include "macros.s"\nlink _start, _start\n'
    program = Program(link(tmp_path / "deep", text))
    machine = program.start()
    machine["b0"] = 0
    while len(machine.shadow) < 6000:
        machine.step()
    [(frames, stop)] = probe(program.core([machine]))
    assert (len(frames), stop) == (6001, "end_of_stack")


@pytest.mark.parametrize("locals_count", [0, 5])
def test_a_frame_that_is_its_own_caller(tmp_path, locals_count):
    """It reads no memory, and either stays where it is or sinks for ever."""
    text = ('.include "macros.s"\nfunction _start\n.prologue\n.save rp, r4\n.save ar.pfs, r5\n'
            '.body\n' + "nop 0\n" * 6 + ".endp\n")
    program = Program(link(tmp_path / "loop", text))
    for ip in (program.at["_start"], program.at["_start"] + 16):
        machine = program.start()
        machine.registers.update(r4=ip, r5=locals_count << 7 | locals_count)
        [(frames, stop)] = probe(program.core([machine]))
        assert stop == "bad_stack" and len(frames) < 10000


@pytest.mark.parametrize("spill, saved_at, is_known", [
    (-8, 0, True), (64, -72, True), (0, 0, False), (56, -56, False)])
def test_a_spill_area_below_variable_arguments(tmp_path, spill, saved_at, is_known):
    """The conventions want `.spill` to give the area's end, and gcc gives its start."""
    text = ('.include "macros.s"\nlink _start, variadic\nfunction variadic\n.prologue\n'
            f".fframe 128\n.spill {spill}\nadds sp = -128, sp\nadds r16 = {128 + saved_at}, sp\n"
            ".save.g 1\nst8 [r16] = r4\n.body\nmov r4 = 1\nbreak EXIT\nnop 0\n.endp\n")
    program = Program(link(tmp_path / "variadic", text))
    machine = program.start()
    machine.registers.update(b0=0, r4=0x1234)
    machine.memory.update({machine["r12"] + offset: 0xbad for offset in range(-128, 16, 8)})
    [(frames, stop)] = probe(program.core([machine.run()]))
    assert [frame.get("r4") for frame in frames] == [1, 0x1234 if is_known else None]
    assert stop == "end_of_stack"


def test_a_backing_store_outside_the_dump(program):
    machine = run_to(program, "recursive", 3)

    def empty_the_store(core):
        core.segment_at(machine["bsp"] - 8).data = b""
    [thread] = threads(program.core([machine], "cut", empty_the_store))
    assert names(thread) == ["recursive"] * 2 and thread["stop"] == "not_in_dump"
    assert "backing store" in thread["stop_detail"]


def test_code_without_an_entry_that_calls(tmp_path):
    text = ('.include "macros.s"\nlink _start, rogue\nlink callee, callee\nfunction rogue\n'
            "alloc r32 = ar.pfs, 0, 2, 0, 0\ncall callee\nafter: nop 0\n.endp rogue\n")
    program = Program(link(tmp_path / "rogue", text))
    called, returned = run_to(program, "callee"), run_to(program, "callee")
    returned.do_br_ret("b0")
    first, second = threads(program.core([called, returned]))
    assert names(first) == ["callee", "rogue"] and first["stop"] == "no_unwind_table"
    assert all(frame["guessed"] for frame in second["frames"][1:])
    assert second["stop"] == "no_unwind_table"


@pytest.mark.parametrize("damage, reason", [DAMAGE[i] for i in (0, 2, 5)])
def test_a_damaged_table_stops_the_walk(tmp_path, damage, reason):
    program = Program(with_records(tmp_path, **damage))
    [thread] = threads(program.core([program.start()]))
    assert names(thread) == ["_start"] and thread["stop"] == "bad_unwind_table"
    assert reason in thread["stop_detail"]
