"""A real guest, read from outside, from its dumps and from within, against its own word."""

import time

import pytest

from kernel import live
from kernel.guests import is_whole, named, stacks
from kernel.peers import relay
from support import harness

# The guest runs this build's programs, which under the sanitizers are too slow to emulate.
pytestmark = [pytest.mark.slow, pytest.mark.unsanitized]

# Each with a function of its own. A look from inside would read in what the other scenes lack.
COMPARED = {"jit": "between", "foreign": "foreign_function", "signal": "handler"}
SCENES = [*COMPARED, "swapped", "unread"]
SITE_ID = "1917"


def wait_until(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def is_waiting(guest, pid):
    return "dm_wait_event" in functions(stacks(guest.qmp, "--pid", pid)["threads"][0]["frames"])


@pytest.fixture(scope="module", params=["6.1", *(
    pytest.param(name, marks=pytest.mark.long) for name in ("arm64", "6.12", "5.10"))])
def guest(request, tmp_path_factory):
    work = tmp_path_factory.mktemp("guest")
    with live.boot(request.param, work) as booted:
        booted.work = work
        booted.pids = {name: booted.console.start(name) for name in SCENES}
        booted.console.start("crowd 40")
        for pid in booted.pids.values():
            wait_until(lambda: is_waiting(booted, pid))
        booted.inside = {name: booted.console.backstair(f"stack {booted.pids[name]}")["threads"][0]
                         for name in COMPARED}
        for name in COMPARED:
            wait_until(lambda: is_waiting(booted, booted.pids[name]))
        yield booted


@pytest.fixture(scope="module")
def dump(guest):
    path = guest.work / "dump"
    with guest.paused():
        guest.ask("dump-guest-memory", paging=False, protocol=f"file:{path}")
    yield path
    path.unlink()


@pytest.fixture(params=["dump", "qmp", "gdb"])
def operand(request, guest):
    if request.param == "dump":
        return request.getfixturevalue("dump")
    return getattr(guest, request.param)


def functions(frames):
    return [frame.get("function") for frame in frames]


def user_frames(task):
    return [frame for frame in task["frames"] if frame.get("user")]


def trace(guest, operand, scene, *options):
    pid = guest.pids[scene]
    return harness.backstair_json("stack", operand, "--user", "--pid", pid, *options)["threads"][0]


def comparable(frames):
    """This machine may have debug files for the C library, which the guest has not."""
    keys = ["pc", "module", "module_offset", "method", "guessed", "jit", "interrupted"]
    return [{key: value for key, value in frame.items()
             if key in keys or (frame["module"] != "/libc.so.6" and key != "user")}
            for frame in frames if not frame["inlined"]]


def test_one_trace_from_the_scheduler_through_jit_code_to_main(guest, operand):
    task = trace(guest, operand, "jit")
    kernel = [frame for frame in task["frames"] if not frame.get("user")]
    assert "__schedule" in functions(kernel[:2])
    assert ("dm_wait_event", "dm_mod") in [(f["function"], f.get("module")) for f in kernel]
    user = [frame for frame in user_frames(task) if not frame["inlined"]]
    assert user[0]["module"] == "/libc.so.6" and "ioctl" in user[0]["function"]
    assert [(f["function"], f["jit"]) for f in user[1:6]] == [
        ("wait_in_module", False), ("jit_inner", True), ("between", False), ("jit_outer", True),
        ("main", False)]
    assert user[5]["file"].endswith("scene.c") and user[4]["file"] == "scene.jit"
    assert user[-1]["function"] == "_start" and is_whole(task)


@pytest.mark.parametrize("scene, function", COMPARED.items())
def test_the_user_part_is_what_the_guest_itself_prints(guest, operand, scene, function):
    task, inside = trace(guest, operand, scene), guest.inside[scene]
    assert comparable(user_frames(task)) == comparable(inside["frames"])
    assert task["stop"] == inside["stop"] == "end_of_stack"
    assert {function, "main"} <= set(functions(inside["frames"]))


def test_regions_and_stack_maps_of_a_process(guest, operand):
    pid = guest.pids["jit"]
    regions = harness.backstair_json("regions", operand, "--pid", pid)["regions"]
    assert [region["name"] for region in regions] == ["jit_outer", "jit_inner"]
    records = harness.backstair_json("stackmap", operand, "--pid", pid)["records"]
    assert {(record["id"], record["address"]) for record in records} == {
        (SITE_ID, frame["pc"]) for frame in guest.inside["jit"]["frames"] if frame["jit"]}


def test_a_page_in_swap_and_one_that_was_never_read(guest, operand):
    task = trace(guest, operand, "swapped")
    assert task["stop"] == "swapped_out" and "wait_in_module" in functions(user_frames(task))
    assert "main" not in functions(task["frames"])
    task = trace(guest, operand, "unread")
    assert (task["stop"], task["frames"][-1]["module"]) == ("never_read", "/disk/far.so")
    for option, folder in [("--sysroot", guest.work), ("--search", guest.work / "disk")]:
        task = trace(guest, operand, "unread", option, folder)
        assert is_whole(task) and {"far_relay", "main"} <= set(functions(task["frames"]))


def test_each_route_gives_what_a_dump_of_the_same_pause_does(guest, tmp_path):
    with guest.paused():
        guest.ask("dump-guest-memory", paging=False, protocol=f"file:{tmp_path}/dump")
        expected = stacks(tmp_path / "dump", "--user")
        (tmp_path / "dump").unlink()
        assert len(expected["threads"]) > 90
        assert all(task["frames"] for task in expected["threads"] if task["state"] == "running")
        with relay(guest.qmp) as operand:
            assert stacks(guest.qmp, "--user") == stacks(operand, "--user") == expected
        assert not guest.is_running()
        if guest.has_silent_stub():
            pytest.skip("this QEMU's stub ends the pause, so only QMP was compared")
        assert stacks(guest.gdb, "--user") == expected
        with guest.gdb_by_tcp() as operand:
            assert stacks(operand, "--user") == expected
        assert not guest.is_running()


def test_a_stub_that_is_far_away_is_asked_for_all_in_one_pause(guest):
    guest.take_changes()
    with relay(guest.gdb) as operand:
        assert is_whole(named(harness.backstair_json("stack", operand, "--user"), "signal"))
    assert len(guest.take_pauses()) == 1


def test_the_log_in_one_pause(guest, dump):
    expected = harness.backstair("log", dump).stdout
    with relay(guest.gdb) as far:
        for operand in (guest.qmp, far):
            guest.take_changes()
            assert harness.backstair("log", operand).stdout.startswith(expected)
            assert len(guest.take_pauses()) == 1 and "Linux version" in expected


def test_the_kernel_reads_itself(guest):
    """Through /proc/kcore, in the guest."""
    pid = guest.pids["jit"]
    result = guest.console.backstair(f"stack /proc/kcore --user --no-lines --thread {pid} "
                                     "--thread backstair --thread swapper/0 --thread swapper/1")
    assert result["warnings"] == []
    assert comparable(named(result, "jit")["frames"]) == comparable(
        trace(guest, guest.qmp, "jit", "--no-lines")["frames"])
    assert named(result, "backstair")["state"] == "running"
    for task in result["threads"]:
        if task["state"] == "running":
            assert (task["stop"], task["frames"]) == ("no_registers", [])
        else:
            assert is_whole(task), task


@pytest.mark.parametrize("protocol", ["qmp", "gdb"])
def test_a_running_task_is_unwound(guest, protocol):
    def is_caught_running():
        guest.take_changes()
        done = harness.backstair("stack", getattr(guest, protocol), "--user", "--no-lines",
                                 "--json", "--pid", pid, "--samples", 5)
        assert len(guest.take_pauses()) == 5
        whole = [task for result in harness.json_documents(done.stdout)
                 for task in result["threads"] if is_whole(task)]
        for task in whole:
            assert functions(user_frames(task))[-6:-3] == ["spin", "jit_outer", "main"]
        return any(task["state"] == "running" for task in whole)

    pid = guest.console.start("spin")
    try:
        wait_until(is_caught_running)
    finally:
        guest.console.run(f"/scene end {pid}")
