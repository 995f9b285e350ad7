"""A second reader of the registry, which follows docs/registry-format.md and shares nothing with
the library. It is as strict as that page, so it also judges the writer."""

import dataclasses
import struct

(NAME, EH_FRAME, EH_FRAME_HDR, PDATA, XDATA, STACK_MAP, OBJECT, STRINGS, FUNCTIONS, LINES, INLINES,
 DATA, CHAIN_FRAME, CHAIN_INDEX) = KINDS = range(1, 15)
THUNKS = 4


@dataclasses.dataclass
class Region:
    start: int
    size: int
    flags: int
    items: dict
    record: int
    link: tuple  # the structure that points to the record, and the offset in it
    depth: int

    def _string(self, offset):
        return self.items[STRINGS][offset:].split(b"\0")[0].decode()

    def _table(self, kind, layout):
        return list(struct.iter_unpack(layout, self.items.get(kind, b"")))

    def _function(self, offset):
        for start, size, name in self._table(FUNCTIONS, "<3I"):
            if start <= offset < start + size:
                return self._string(name)
        named = FUNCTIONS not in self.items and OBJECT not in self.items
        return self.items[NAME][:-1].decode() if named else None

    def symbols(self, address):
        """The function, file and line of each frame at an address, innermost first."""
        offset = address - self.start
        earlier = [line for line in self._table(LINES, "<4I") if line[0] <= offset]
        _, file, line, inlined = earlier[-1] if earlier else (0, 0, 0, 0)
        while True:
            place = (self._string(file), line) if line else (None, None)
            if not inlined:
                yield (self._function(offset), *place)
                return
            name, file, line, inlined = self._table(INLINES, "<4I")[inlined - 1]
            yield (self._string(name), *place)


class Registries:
    """`memory` has each structure's bytes by its address."""

    def __init__(self, memory):
        self.memory, self.headers, self.regions = memory, [], []
        [self.anchor] = [at for at, data in memory.items() if data[:8] == b"BKANCHOR"]
        major, self.minor, at = struct.unpack("<8xIIQ", memory[self.anchor])
        assert major == 1
        while at:
            self.headers.append(at)
            assert struct.unpack_from("<8sI", memory[at]) == (b"BREGISTR", 1)
            self._follow((at, 24), 0, 0, 64)
            at, = struct.unpack_from("<Q", memory[at], 16)

    def _follow(self, slot, depth, prefix, low_bits):
        link, = struct.unpack_from("<Q", self.memory[slot[0]], slot[1])
        if not link:
            return
        key, shift = struct.unpack_from("<2Q", self.memory[link & ~1])
        assert key >> low_bits == prefix >> low_bits
        if link & 1:
            self.regions.append(self._region(link - 1, slot, depth))
            return
        assert shift % 4 == 0 and shift < low_bits and key % (16 << shift) == 0
        for digit in range(16):
            self._follow((link, 16 + 8 * digit), depth + 1, key | digit << shift, shift)

    def _region(self, record, slot, depth):
        data = bytes(self.memory[record])
        start, size, record_size, flags = struct.unpack_from("<QII8xI", data)
        items, at = {}, 32
        while at < record_size:
            kind, length = struct.unpack_from("<II", data, at)
            assert kind not in items
            items[kind] = data[at + 8:at + 8 + length]
            at += 8 + length + -length % 8
        assert at == record_size
        return Region(start, size, flags, items, record, slot, depth)

    def holding(self, address):
        [region] = [r for r in self.regions if r.start <= address < r.start + r.size]
        return region
