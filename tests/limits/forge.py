"""Cores that no process left, and the command under a cap on memory and time."""

import pathlib
import resource
import struct

from support import cores, harness

BASE, STACK = 0x7000_0000_0000, 0x7FF0_0000_0000
ADDRESS_SPACE, CPU_SECONDS = 1 << 30, 30
NT_PRSTATUS, CODE, DATA = 1, 5, 6


def capped(*arguments, status=0):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    return harness.backstair(*arguments, status=status, preexec_fn=cap, timeout=500)


def words(*values):
    return struct.pack(f"<{len(values)}Q", *values)


class Library:
    """A shared library for x86-64, and where its functions lie."""

    def __init__(self, path, *sources):
        harness.run(harness.tool("x86_64-linux-gnu-gcc"), "-shared", "-nostdlib", "-g",
                    "-Wl,--build-id,-z,noseparate-code", *sources, "-o", path)
        self.path = pathlib.Path(path)
        lines = harness.run(harness.tool("nm"), path).stdout.splitlines()
        self.offsets = {name: int(offset, 16) for offset, _, name in map(str.split, lines)}

    def inside(self, name, base=BASE):
        """Serves as a PC and as a return address."""
        return base + self.offsets[name] + 1


class Core(cores.Core):
    SPAN = 1 << 20  # of a module

    def __init__(self, pid=0):
        self.ident, self.machine = b"\177ELF\2\1\1", 62
        self.segments, self.files = [], []
        self.notes = [(b"CORE\0", 3, struct.pack("<24xI108x", pid))]

    def load(self, path, base=BASE, first_page=b""):
        self.segments.append(cores.Segment(CODE, base, self.SPAN, first_page))
        self.files.append((base, str(path).encode() + b"\0"))
        return self

    def load_library(self, library, base=BASE, path=None):
        """The core gets its headers and build ID, but not its tables."""
        return self.load(path or library.path, base, library.path.read_bytes()[:0x200])

    def stack(self, content, address=STACK):
        self.segments.append(cores.Segment(DATA, address, len(content), content))
        return self

    def thread(self, pc, sp=STACK, rbx=0):
        status = struct.pack("<32xI76x40xQ80xQQ8xQ64x", len(self.notes), rbx, pc, 0x33, sp)
        self.notes.append((b"CORE\0", NT_PRSTATUS, status))
        return self

    def write(self, path):
        ranges = b"".join(words(base, base + self.SPAN, 0) for base, _ in self.files)
        names = b"".join(name for _, name in self.files)
        self.notes.append((b"CORE\0", cores.NT_FILE,
                           words(len(self.files), cores.PAGE) + ranges + names))
        return super().write(path)
