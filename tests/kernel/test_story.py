"""The header, log, boundaries and waits of Debian's kernels, judged by what the guests print."""

import json
import re

import pytest

from kernel.guests import check_log, check_sleeping_tasks, dumps, named, stacks
from support import harness

pytestmark = pytest.mark.slow
GUESTS = ["5.10", "6.1", "6.12", "arm64", "arm64-6.1"]
each_kernel = pytest.mark.parametrize("guest", GUESTS)


def boundaries(task):
    return [frame for frame in task["frames"] if frame.get("interrupted")]


def boundary_of_panic(guest):
    """The one whose handler panicked. It may itself have broken into another handler."""
    frames = stacks(dumps(guest) / "panic.elf")["threads"][0]["frames"]
    panic = max(i for i, frame in enumerate(frames) if re.match("v?panic", frame["function"]))
    return boundaries({"frames": frames[panic + 1:]})[0]


def console_of(guest):
    return (dumps(guest) / "console").read_text()


@each_kernel
def test_the_log_equals_dmesg(guest):
    folder = dumps(guest)
    for dump in folder.glob("plain.*"):
        if dump.suffix in (".elf", ".kdump", ".raw"):
            text = check_log(dump)
    # One guest has filled its ring.
    assert ("Linux version" in text) == (guest != "5.10")
    records = harness.backstair_json("log", folder / "plain.elf")["records"]
    marks = {record["text"]: (record["facility"], record["level"]) for record in records}
    assert marks["\033[31mred, café and \\xff"] == (1, 5) and (0, 6) in marks.values()


@pytest.mark.parametrize("guest", [*GUESTS, "no-root"])
def test_the_header_matches_the_console(guest):
    console, target = console_of(guest), stacks(dumps(guest) / "panic.elf")["target"]
    assert target["panic"] == re.search("Kernel panic - not syncing: (.*)", console)[1]
    assert target["kaslr_offset"] == re.search(r"Kernel Offset: (0x\w+)", console)[1]
    assert re.search(rf" {re.escape(target['release'])} #\d", console)
    # An oops taints the kernel after it has printed the flags.
    assert "Not tainted" in console and target["taint"] == ("D" if guest == "5.10" else "")
    log = harness.backstair("log", dumps(guest) / "panic.elf").stdout
    assert f"] Kernel panic - not syncing: {target['panic']}\n" in log


@each_kernel
def test_a_program_cannot_forge_a_panic(guest):
    dump = dumps(guest) / "plain.elf"
    assert "not syncing: a program says so" in harness.backstair("log", dump).stdout
    assert "panic" not in stacks(dump)["target"]


def test_the_panic_before_a_crash_kernel():
    assert stacks(dumps("kexec") / "vmcore")["target"]["panic"] == "sysrq triggered crash"


def printed_registers(console):
    """The first that the kernel printed for itself."""
    text = re.split(r"RIP: 0010:|\] pstate: ", console)[1]
    registers = {}
    for name, value in re.findall(r"\b(R\w\w|EFLAGS|x\d+|sp) ?: (?:0018:)?([0-9a-f]{8,})\b", text):
        name = re.sub("^r0", "r", name.lower()).replace("eflags", "rflags")
        registers.setdefault(name, hex(int(value, 16)))
    return registers


@pytest.mark.parametrize("guest, kind", [("5.10", "exception"), ("6.1", "interrupt"),
                                         ("6.12", "nmi")])
def test_a_boundary_has_the_registers_that_the_kernel_printed(guest, kind):
    frame = boundary_of_panic(guest)
    expected = printed_registers(console_of(guest))
    assert len(expected) == 17 and frame["registers"] == {**expected, "rip": frame["pc"]}
    assert frame["interrupted_by"] == kind and ("fault_address" in frame) == (kind == "exception")


@pytest.mark.parametrize("guest", ["arm64", "arm64-6.1"])
def test_an_interrupt_on_arm64(guest):
    frame = boundary_of_panic(guest)
    assert frame["interrupted_by"] == "interrupt" and len(frame["registers"]) == 34
    assert int(frame["registers"]["pstate"], 16) & 15 == 5  # in the kernel


def test_an_oops_in_text():
    text = harness.backstair("stack", dumps("5.10") / "panic.elf", "--pid", 1).stdout
    assert re.match(r"Linux 5\.10\S+, KASLR offset 0x\w+, tainted: D\nPanic: Fatal exception\n\n",
                    text)
    assert re.search(r"asm_exc_page_fault.*\n  -- exception: fault at address 0x1230 --\n"
                     r".* strlen\+0x0 .*\[interrupted\]\n.*\n.* rdi 0000000000001230 ", text)


@pytest.mark.long
def test_an_oops_on_arm64():
    result = stacks(dumps("oops-arm64") / "panic.elf")
    frame = boundary_of_panic("oops-arm64")
    assert (frame["interrupted_by"], frame["fault_address"]) == ("exception", "0x1230")
    assert (result["target"]["panic"], result["target"]["taint"]) == ("Oops: Fatal exception", "D")
    expected = printed_registers(console_of("oops-arm64"))
    assert len(expected) == 31 and expected.items() <= frame["registers"].items()


@pytest.mark.long
def test_an_oops_that_starts_the_crash_kernel():
    result = stacks(dumps("oops-kexec") / "vmcore")
    task = result["threads"][0]
    assert (task["frames"][0]["function"], task["fault_address"]) == ("strlen", "0x1230")
    assert result["target"]["panic"].startswith("BUG: unable to handle page fault for address")


@pytest.mark.long
def test_linux_5_10_for_arm64():
    folder = dumps("arm64-5.10")
    result = stacks(folder / "plain.elf")
    check_sleeping_tasks(result, folder / "plain.json")
    check_log(folder / "plain.elf")
    assert named(result, "pipe-first")["lock"]["owner_name"] == "pipe-holder"
    assert boundaries(named(result, "kernel-fault"))[0]["interrupted_by"] == "exception"


@each_kernel
def test_a_fault_that_waits_for_its_page(guest):
    folder = dumps(guest)
    (frame,) = boundaries(named(stacks(folder / "plain.elf"), "kernel-fault"))
    address = re.search(rb"faulting at (\w+)", (folder / "plain.dmesg").read_bytes())[1].decode()
    assert frame["interrupted_by"] == "exception"
    # Before Linux 5.18 the kernel keeps only the page's address.
    assert frame.get("fault_address") == (None if guest == "5.10" else address)


@each_kernel
def test_who_holds_each_lock(guest):
    result = stacks(dumps(guest) / "plain.elf")
    locks = {task["name"]: task["lock"] for task in result["threads"]
             if "lock" in task and task["name"] not in ("init", "spinner")
             and not task["name"].startswith("k")}
    assert {name: (lock["kind"], lock.get("owner_name")) for name, lock in locks.items()} == {
        "pipe-first": ("mutex", "pipe-holder"), "pipe-second": ("mutex", "pipe-holder"),
        "behind-writer": ("rwsem", "xfs-write"), "behind-reader": ("rwsem", None),
        "pi-futex": ("rt_mutex", "stopped")}
    assert locks["pipe-first"] == locks["pipe-second"]
    assert locks["pipe-first"]["owner"] == named(result, "pipe-holder")["id"]
    assert not any("deadlock" in task for task in result["threads"])


@each_kernel
def test_waiting_times_lie_between_the_guests_own_marks(guest):
    folder = dumps(guest)
    marks = {text.decode(): float(time) * 1000 for time, text in re.findall(
        rb"\[ *([\d.]+)\] ([ -~]*)\n", (folder / "plain.dmesg").read_bytes())}
    result = stacks(folder / "plain.elf")
    report = json.loads((folder / "plain.json").read_text())
    for name in ("xfs-read", "xfs-write", "kernel-fault", "pipe-first", "pi-futex"):
        task = named(result, name)
        assert not report[str(task["id"])]["has_run"]
        least = marks["before the dump"] - marks[f"blocked {name}"]
        assert least - 1 <= task["waited_ms"] <= marks["after the dump"] - marks[f"starting {name}"]
    assert "waited_ms" not in named(result, "futex")


def test_the_same_from_c():
    dump = dumps("5.10") / "panic.elf"
    result = stacks(dump)
    holder, waiter = (named(result, name)["id"] for name in ("pipe-holder", "pipe-first"))
    lines = harness.run(harness.built("kernel_story_probe"), dump).stdout.splitlines()
    count = len(harness.backstair_json("log", dump)["records"])
    assert {f"{result['target']['release']} D Fatal exception", f"{count} records",
            "1 exception 0x1230", f"{waiter} mutex {holder}"} <= set(lines)
