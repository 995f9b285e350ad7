"""A QEMU that a test starts, with sockets for backstair and a monitor of the test's own."""

import contextlib
import json
import pathlib
import re
import socket
import subprocess
import tempfile

PATIENCE = 400


class Qemu:
    """`qmp` and `gdb` are operands for backstair."""

    def __init__(self, process, folder, monitor):
        self.process, self.folder, self.events = process, folder, []
        self.qmp, self.gdb = f"qmp:{folder}/qmp", f"gdb:{folder}/gdb"
        self.monitor = monitor.makefile("rw")
        self.ask("qmp_capabilities")

    def ask(self, command, **arguments):
        print(json.dumps({"execute": command, "arguments": arguments}), file=self.monitor,
              flush=True)
        while True:
            reply = json.loads(self.monitor.readline())
            assert "error" not in reply, reply
            if "return" in reply:
                return reply["return"]
            if "event" in reply:
                self.events.append(reply)

    def tell(self, line):
        return self.ask("human-monitor-command", **{"command-line": line})

    def is_running(self):
        return self.ask("query-status")["running"]

    def has_silent_stub(self):
        """One that does not say whether it has paused the guest."""
        version = self.ask("query-version")["qemu"]
        return (version["major"], version["minor"]) >= (8, 1)

    def take_changes(self):
        """Each stop and resumption since the last call, with its time in seconds."""
        self.is_running()
        events, self.events = self.events, []
        return [(event["event"], event["timestamp"]["seconds"]
                 + event["timestamp"]["microseconds"] / 1e6)
                for event in events if event["event"] in ("STOP", "RESUME")]

    def take_pauses(self):
        """The length of each."""
        changes = self.take_changes()
        assert [name for name, _ in changes] == ["STOP", "RESUME"] * (len(changes) // 2)
        return [end - start for (_, start), (_, end) in zip(changes[::2], changes[1::2])]

    @contextlib.contextmanager
    def paused(self):
        self.ask("stop")
        try:
            yield
        finally:
            self.ask("cont")
            self.take_changes()

    @contextlib.contextmanager
    def gdb_by_tcp(self):
        """Moves the stub to a free port of the loopback address."""
        self.tell("chardev-add socket,id=tcp,host=127.0.0.1,port=0,server=on,wait=off,nodelay=on")
        self.tell("gdbserver chardev:tcp")
        try:
            yield "gdb:" + re.search(r"127\.0\.0\.1:\d+", str(self.ask("query-chardev")))[0]
        finally:
            self.tell(f"gdbserver unix:{self.folder}/gdb,server=on,wait=off")


@contextlib.contextmanager
def start(*command, pass_fds=()):
    monitor, far = socket.socketpair()
    # A socket's path must be short.
    with monitor, far, tempfile.TemporaryDirectory() as folder:
        words = [*map(str, command), "-nodefaults", "-display", "none", "-no-reboot",
                 "-qmp", f"unix:{folder}/qmp,server=on,wait=off",
                 "-gdb", f"unix:{folder}/gdb,server=on,wait=off",
                 "-chardev", f"socket,id=own,fd={far.fileno()}", "-mon", "own,mode=control"]
        with subprocess.Popen(words, stdin=subprocess.DEVNULL,
                              pass_fds=[far.fileno(), *pass_fds]) as process:
            try:
                far.close()
                monitor.settimeout(PATIENCE)
                yield Qemu(process, pathlib.Path(folder), monitor)
            finally:
                process.kill()
