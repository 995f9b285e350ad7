"""Has the kernel write cores, and takes them apart and puts them together again."""

import dataclasses
import pathlib
import resource
import signal
import struct

PT_LOAD, PT_NOTE = 1, 4
NT_FILE, NT_ARM_PAC_MASK = 0x46494C45, 0x406
PAGE = 4096
HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
SEGMENT = struct.Struct("<IIQQQQQQ")
SECTION = struct.Struct("<IIQQQQIIQQ")


def allow_cores():
    """A preexec_fn."""
    most = resource.getrlimit(resource.RLIMIT_CORE)[1]
    resource.setrlimit(resource.RLIMIT_CORE, (most, most))


def need_kernel_cores():
    import pytest  # as in harness.missing()
    pattern = pathlib.Path("/proc/sys/kernel/core_pattern").read_text()
    if pattern.startswith(("|", "@")) or "/" in pattern:
        pytest.skip("kernel.core_pattern sends cores elsewhere")
    if resource.getrlimit(resource.RLIMIT_CORE)[1] == 0:
        pytest.skip("the hard limit on cores is 0")


def find_core(folder):
    """The one core in a folder."""
    def is_core(path):
        with path.open("rb") as file:
            head = file.read(18)
        return head[:4] == b"\177ELF" and head[16] == 4
    [core] = [path for path in folder.iterdir() if path.is_file() and is_core(path)]
    return core


def kernel_core(process, folder):
    """Ends a process that was started with allow_cores in `folder`."""
    need_kernel_cores()
    process.send_signal(signal.SIGABRT)
    assert process.wait() == -signal.SIGABRT
    return find_core(folder)


@dataclasses.dataclass
class Segment:
    flags: int
    address: int
    size: int
    data: bytes
    offset: int = 0


class Core:
    def __init__(self, path):
        data = pathlib.Path(path).read_bytes()
        self.ident, _, self.machine, _, _, table, _, _, _, _, count, *_ = HEADER.unpack_from(data)
        self.segments, self.notes = [], []
        for index in range(count):
            kind, flags, offset, address, _, present, size, _ = SEGMENT.unpack_from(
                data, table + index * SEGMENT.size)
            body = data[offset:offset + present]
            if kind == PT_LOAD:
                self.segments.append(Segment(flags, address, size, body, offset))
            while kind == PT_NOTE and body:
                name_size, size, note = struct.unpack_from("<III", body)
                start = 12 + -(-name_size // 4) * 4
                self.notes.append((body[12:12 + name_size], note, body[start:start + size]))
                body = body[start + -(-size // 4) * 4:]

    @classmethod
    def empty(cls):
        """An x86-64 core with no notes or memory."""
        core = cls.__new__(cls)
        core.ident, core.machine, core.segments, core.notes = b"\177ELF\2\1\1", 62, [], []
        return core

    def drop_notes(self, kind):
        self.notes = [note for note in self.notes if note[1] != kind]

    def segment_at(self, address):
        [found] = [s for s in self.segments if s.address <= address < s.address + s.size]
        return found

    def write(self, path):
        """In the kernel's order: headers, notes, memory, and the section header of a long count."""
        def padded(text):
            return text + bytes(-len(text) % 4)
        notes = b"".join(struct.pack("<III", len(name), len(body), kind) + padded(name)
                         + padded(body) for name, kind, body in self.notes)
        count = len(self.segments) + 1
        at = HEADER.size + count * SEGMENT.size
        table = [SEGMENT.pack(PT_NOTE, 0, at, 0, 0, len(notes), 0, 4)]
        notes += bytes(-(at + len(notes)) % PAGE)
        at += len(notes)
        for s in self.segments:
            table.append(SEGMENT.pack(PT_LOAD, s.flags, at, s.address, 0, len(s.data), s.size,
                                      PAGE))
            at += len(s.data)
        is_long = count >= 0xFFFF
        header = HEADER.pack(self.ident, 4, self.machine, 1, 0, HEADER.size, at * is_long, 0,
                             HEADER.size, SEGMENT.size, min(count, 0xFFFF), SECTION.size * is_long,
                             is_long, 0)
        section = SECTION.pack(0, 0, 0, 0, 0, 1, 0, count, 0, 0) * is_long
        memory = (s.data for s in self.segments)
        path.write_bytes(b"".join([header, *table, notes, *memory, section]))
        return path
