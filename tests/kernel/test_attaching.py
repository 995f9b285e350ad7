"""qmp: and gdb: against a real QEMU, whose RAM holds the toy kernel and whose CPU only waits."""

import contextlib
import json
import os
import re
import select
import signal
import socket
import subprocess
import tempfile
import threading

import pytest

from kernel import qemu
from kernel.peers import packet, pass_on, relay, server, unchanged
from kernel.toy import Build
from kernel.toy_process import FRAMES, ToyWithProcess, build_options
from support import harness
from support.scenes import wait_until

TOY_BASE, CODE = 0x4020_0000, 0x4010_0000
FAR_PAGE = 0xffffffffc3000000
WAIT_FOREVER = 0x17ffffff_d503207f  # wfi; b .-4
each_protocol = pytest.mark.parametrize("protocol", ["qmp", "gdb"])


class PlacedToy(ToyWithProcess):
    base = property(lambda self: TOY_BASE, lambda self, ignored: None)


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    harness.built("libbackstair-kernel.so")
    folder = tmp_path_factory.mktemp("toy")
    made = PlacedToy(Build(folder, "aarch64", *build_options(folder, "aarch64")), home=0)
    made.map(FAR_PAGE, 3 << 19)
    made.write(FAR_PAGE, b"\x17\x19")
    (folder / "ram").write_bytes(made.raw())
    (folder / "elf").write_bytes(made.elf())
    made.expected = sleepers(harness.backstair_json("stack", folder / "elf", "--user"))
    return made


@contextlib.contextmanager
def start(*more, memory="16M", pc=CODE):
    with qemu.start(harness.tool("qemu-system-aarch64"), "-machine", "virt", "-cpu", "cortex-a57",
                    "-m", memory, "-device", f"loader,addr={pc},data={WAIT_FOREVER},data-len=8",
                    "-device", f"loader,addr={pc},cpu-num=0", *more) as it:
        wait_until(lambda: "-S" in more or f"PC={pc + 4:016x}" in it.tell("info registers"))
        yield it


def load(path, address):
    return "-device", f"loader,file={path},addr={address},force-raw=on"


@pytest.fixture
def guest(toy):
    with start(*load(toy.build.folder / "ram", TOY_BASE)) as it:
        yield it


def sleepers(result):
    return [task for task in result["threads"] if task["id"]]


def check(toy, operand):
    result = harness.backstair_json("stack", operand, "--user")
    assert sleepers(result) == toy.expected
    assert [frame["function"] for frame in toy.expected[0]["frames"][-3:]] == FRAMES
    assert result["threads"][0]["frames"][0]["pc"] == hex(CODE + 4)
    return result["warnings"]


def failure(operand):
    return harness.backstair("stack", operand, status=1).stderr


def files_left(requests):
    return list(filter(os.path.exists, re.findall(rb"/dev/shm/backstair-\w+", b"".join(requests))))


def without_saving(request):
    return request.replace(b"/dev/shm/", b"/absent/")


def as_of_8_1(answer):
    answer = re.sub(rb"\$T02[^#]*#..", b"", answer)
    return re.sub(rb"\$O%s[^#]*#.." % b"7.2".hex().encode(),
                  lambda _: packet(b"O" + b"8.1.0\r\n".hex().encode()), answer)


@pytest.mark.parametrize("route", ["qmp", "pmemsave", "xp", "gdb", "gdb relay", "gdb tcp"])
def test_each_route_to_memory_with_one_pause_or_none(toy, guest, route):
    seen = []

    def watch(request):
        seen.append(request)
        return without_saving(request) if route == "xp" else request

    routes = {"qmp": contextlib.nullcontext(guest.qmp), "gdb": contextlib.nullcontext(guest.gdb),
              "gdb tcp": guest.gdb_by_tcp(), "gdb relay": relay(guest.gdb)}
    with routes.get(route, relay(guest.qmp, watch)) as operand:
        doubts = route.startswith("gdb") and guest.has_silent_stub()
        assert len(check(toy, operand)) == doubts
        assert len(guest.take_pauses()) == 1 and guest.is_running()
        with guest.paused():
            guest.take_changes()
            assert len(check(toy, operand)) == doubts
            assert len(guest.take_changes()) == doubts
    assert (b"xp /" in b"".join(seen)) == (route == "xp")
    assert (b"pmemsave" in b"".join(seen)) == (route in ("pmemsave", "xp")) and not files_left(seen)


@pytest.mark.parametrize("note, pc", [(0x4000_0000 + (603 << 20), 0x4000_0000 + (600 << 20)),
                                      (0x8000_0000 - (1 << 20), CODE)], ids=["image", "top"])
def test_the_search_for_the_kernel_begins_where_notes_lie(toy, tmp_path, note, pc):
    """The copy of the note in the toy's RAM is spoilt, and one that is far from it takes over."""
    ram = (toy.build.folder / "ram").read_bytes()
    place = ram.index(b"VMCOREINFO\0\0OSRELEASE") - 12
    (tmp_path / "note").write_bytes(ram[place:place + 4096])
    (tmp_path / "ram").write_bytes(ram.replace(b"VMCOREINFO\0", b"vmcoreinfo\0"))
    seen = []
    with start(*load(tmp_path / "ram", TOY_BASE), *load(tmp_path / "note", note),
               memory="1G", pc=pc) as guest, \
            relay(guest.qmp, lambda data: seen.append(data) or data) as operand:
        assert sleepers(harness.backstair_json("stack", operand, "--user")) == toy.expected
    assert sum(map(int, re.findall(rb'"size":(\d+)', b"".join(seen)))) < 200 << 20


def test_the_next_debugger_finds_the_stub_as_it_was(toy, guest):
    def ask_stub(*requests):
        with socket.socket(socket.AF_UNIX) as stub:
            stub.connect(guest.gdb.partition(":")[2])
            stub.sendall(b"".join(map(packet, (*requests, b"D;1"))))
            text = b""
            while b"$OK#" not in text:
                text += stub.recv(4096)
            return text

    assert b"multiprocess+" in ask_stub(b"qSupported:multiprocess+")
    check(toy, guest.gdb)
    assert guest.is_running() and packet(b"0") in ask_stub(b"qqemu.PhyMemMode")


def test_a_file_with_such_a_name(toy, tmp_path):
    (tmp_path / "qmp:file").write_bytes(toy.elf())
    result = harness.backstair_json("stack", "qmp:file", "--user", cwd=tmp_path)
    assert sleepers(result) == toy.expected


def test_a_monitor_that_prints_prettily():
    with tempfile.TemporaryDirectory() as folder, \
            start("-qmp-pretty", f"unix:{folder}/pretty,server=on,wait=off"):
        assert "no Linux kernel found" in failure(f"qmp:{folder}/pretty")


@each_protocol
def test_from_c_with_a_refresh(toy, guest, protocol):
    with relay(getattr(guest, protocol)) as operand:
        done = harness.run(harness.built("kernel_user_probe"), operand, input="\n\n")
    pcs = " ".join(f"{pc:x}" for pc in toy.user_pcs)
    assert done.stdout == 3 * f"1 end_of_stack {pcs}\nready\n"
    assert len(guest.take_pauses()) == 3


@pytest.mark.parametrize("protocol, pauses", [("qmp", 1), ("gdb", 2)])
def test_memory_that_is_wanted_after_the_pause(guest, protocol, pauses):
    with relay(getattr(guest, protocol)) as operand:
        done = harness.run(harness.built("kernel_user_probe"), operand, hex(FAR_PAGE))
    assert done.stdout.startswith("1917\n") and len(guest.take_pauses()) == pauses


@each_protocol
def test_a_guest_that_ends_between_snapshots(guest, protocol):
    with harness.running(harness.built("kernel_user_probe"), getattr(guest, protocol),
                         stderr=subprocess.PIPE) as probe:
        guest.process.kill()
        guest.process.wait()
        assert b"cannot connect" in probe.communicate(b"\n")[1] and probe.returncode == 1


@each_protocol
def test_samples(guest, protocol):
    done = harness.backstair("stack", getattr(guest, protocol), "--samples=3", "--interval=0",
                             "--user", "--pid=1", "--folded")
    assert re.fullmatch(r"start;middle;inner;entry_syscall;.*schedule 3\n", done.stdout)
    assert len(guest.take_pauses()) == 3


@each_protocol
def test_a_guest_without_a_kernel_is_left_as_it_was(protocol):
    with start() as empty:
        assert "no Linux kernel found" in failure(getattr(empty, protocol))
        assert empty.is_running()
    with start("-S") as empty:
        assert "no Linux kernel found" in failure(getattr(empty, protocol))
        assert empty.ask("query-status")["status"] == "prelaunch"


class InThePause:
    """For a relay: acts once, on the first answer to a read of the paused guest."""

    def __init__(self, action, pause=b'"stop"'):
        self.action, self.pause, self.stage, self.seen = action, pause, "running", []

    def requests(self, data):
        self.seen.append(data)
        if self.stage == "running" and (self.pause in data or b"PhyMemMode:1" in data):
            self.stage = "paused"
        elif self.stage == "paused" and (b"pmemsave" in data or b"$m" in data):
            self.stage = "reading"
        return data

    def answers(self, data):
        if self.stage != "reading":
            return data
        self.stage = "done"
        return self.action(data)


@each_protocol
@pytest.mark.parametrize("action, words", [
    (lambda data: None, "closed the connection"), (lambda data: b"nonsense\n", "does not speak"),
    (lambda data: b'{"return": 1}{\n' if b"return" in data else packet(b"E14") + data, "not")],
    ids=["closes", "nonsense", "wrong answer"])
def test_the_guest_runs_on_after_a_failure_in_the_pause(toy, guest, protocol, action, words):
    meddler = InThePause(action)
    with relay(getattr(guest, protocol), meddler.requests, meddler.answers) as operand:
        message = failure(operand)
    assert words in message and "still be paused" not in message
    assert meddler.stage == "done" and guest.is_running()
    check(toy, getattr(guest, protocol))


@each_protocol
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM])
def test_the_guest_runs_on_after_a_signal_in_the_pause(guest, protocol, number):
    def interrupt(data):
        command.send_signal(number)
        return data

    meddler = InThePause(interrupt)
    with relay(getattr(guest, protocol), meddler.requests, meddler.answers) as operand:
        command = subprocess.Popen([harness.built("backstair"), "stack", operand],
                                   preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
        assert command.wait() == -number
    assert len(guest.take_pauses()) == 1 and guest.is_running()
    assert not files_left(meddler.seen)


@each_protocol
@pytest.mark.parametrize("was_running", [True, False])
def test_another_client_resumes_the_guest_in_the_pause(toy, guest, protocol, was_running):
    def resume(data):
        guest.ask("cont")
        return data

    if protocol == "gdb" and guest.has_silent_stub():
        pytest.skip("this QEMU's stub does not say when it stops the guest")
    if not was_running:
        guest.ask("stop")
    meddler = InThePause(resume, b"query-status")
    with relay(getattr(guest, protocol), meddler.requests, meddler.answers) as operand:
        assert "another client resumed the guest" in failure(operand)
    assert guest.is_running()
    check(toy, getattr(guest, protocol))


@pytest.mark.parametrize("question", [b"info version", b"info status"])
@pytest.mark.parametrize("action", [
    lambda data: None, lambda data: b"nonsense",
    pytest.param(lambda data: b"", marks=pytest.mark.long)], ids=["closes", "nonsense", "stalls"])
def test_a_paused_guest_stays_so_if_the_stub_fails_before_it_has_said_that(guest, question, action):
    meddler = InThePause(action)

    def requests(data):
        if meddler.stage == "running" and question.hex().encode() in data:
            meddler.stage = "reading"
        return data

    def answers(data):
        """An answer may come in parts, of which only the last is waited for."""
        return meddler.answers(data) if b"$OK#" in data else data

    guest.ask("stop")
    with relay(guest.gdb, requests, answers) as operand:
        assert "still be paused" not in failure(operand)
    assert meddler.stage == "done" and guest.is_running() == guest.has_silent_stub()


def test_a_socket_that_is_named_by_the_wrong_protocol(toy, guest):
    assert "name it with gdb:\n" in failure(guest.gdb.replace("gdb:", "qmp:"))
    assert len(guest.take_pauses()) == 1
    assert "is it the socket of its -gdb" in failure(guest.qmp.replace("qmp:", "gdb:"))
    assert "put qmp: or gdb: before" in failure(guest.qmp.removeprefix("qmp:"))
    assert not guest.take_changes() and not check(toy, guest.qmp)


@pytest.mark.parametrize("was_running", [True, False])
def test_a_silent_stub_that_is_named_as_qmp(guest, was_running):
    """The signal spares us the wait for a greeting."""
    if not was_running:
        guest.ask("stop")
    connected = threading.Event()

    def serve(client):
        connected.set()
        pass_on(client, guest.gdb, answers=as_of_8_1 if was_running else unchanged)

    with server(serve) as path:
        command = subprocess.Popen([harness.built("backstair"), "stack", f"qmp:{path}"])
        assert connected.wait(qemu.PATIENCE)
        command.terminate()
        assert command.wait() == -signal.SIGTERM
    assert guest.is_running() == (was_running or guest.has_silent_stub())


@pytest.mark.slow
def test_a_monitor_that_stalls_in_the_pause(guest):
    meddler = InThePause(lambda data: b"")
    with relay(guest.qmp, meddler.requests, meddler.answers) as operand:
        assert "no answer within 5 seconds" in failure(operand)
    assert guest.is_running()


@pytest.mark.slow
def test_a_stub_that_has_another_client(toy, guest):
    """QEMU accepts our connection when that one leaves, which pauses the guest."""
    with socket.socket(socket.AF_UNIX) as other:
        other.connect(guest.gdb.partition(":")[2])
        other.sendall(packet(b"c"))
        assert "another client" in failure(guest.gdb)
    check(toy, guest.gdb)
    assert guest.is_running()


def test_a_stub_that_does_not_announce_its_stop(toy, guest):
    with relay(guest.gdb, answers=as_of_8_1) as operand:
        (warning,) = check(toy, operand)
    assert "does not say whether the guest was running" in warning and guest.is_running()


GREETING = b'{"QMP": {}}\n'


@pytest.mark.parametrize("protocol, says, words", [
    ("qmp", b"", "closed the connection"), ("gdb", b"", "if that reached QEMU, the guest is"),
    ("qmp", b"QEMU 7.2 monitor - type 'help'\r\n(qemu) ", "does not speak QMP"),
    ("qmp", packet(b"T02thread:01;"), "does not speak QMP"),
    ("qmp", b'{"hello": 1}\n', "does not speak QMP"), ("qmp", b"{[[[\n", "does not speak QMP"),
    ("qmp", GREETING + b'{"error": {"desc": "no\\u001b[31m"}}\n',
     r"refused qmp_capabilities: no\x1b"),
    ("qmp", GREETING + b'{"return": {}}\n{"return": 7}\n', "does not speak QMP"),
    ("qmp", GREETING + b'{"return": {}}\n{"return": "text"}\n', "shows no RAM"),
    ("qmp", b"{" + b" " * (33 << 20), "over 32 MiB"),
    ("gdb", GREETING, "does not speak as QEMU's gdb stub"),
    ("gdb", b"+" + packet(b""), "does not speak as QEMU's gdb stub"),
    ("gdb", b"+$0#00", "does not speak as QEMU's gdb stub"),
    ("gdb", packet(b"W00"), "QEMU has ended")], ids=lambda value: repr(value)[:24])
def test_a_peer_that_is_not_qemu(protocol, says, words):
    def serve(client):
        client.sendall(says)
        client.shutdown(socket.SHUT_WR)
        while client.recv(4096):
            pass

    harness.built("libbackstair-kernel.so")
    with server(serve) as path:
        message = failure(f"{protocol}:{path}")
    assert words in message and message.count(path) == 1


@pytest.mark.slow
def test_a_peer_that_never_comes_to_the_point():
    def serve(client):
        client.sendall(GREETING)
        while not select.select([client], [], [], 0.2)[0] or client.recv(4096):
            client.sendall(json.dumps({"event": "TICK"}).encode() + b"\n")

    with server(serve) as path:
        assert "no answer within 5 seconds" in failure(f"qmp:{path}")


def test_places_that_cannot_be_reached():
    harness.built("libbackstair-kernel.so")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "refused" in failure(f"gdb:127.0.0.1:{closed.getsockname()[1]}")
    assert "No such file" in failure("qmp:absent")
    assert "1 to 107 bytes" in failure("qmp:") and "1 to 107" in failure("gdb:" + "x" * 200)
    assert "from 1 to 65535" in failure("gdb:127.0.0.1:65536")
    done = harness.backstair("stack", "qmp:absent", "--registers", os.devnull, status=1)
    assert "its own registers" in done.stderr
