import struct

import kit

LOAD, MOVE, DEBUG_INFO, CLOSE, UNWINDING_INFO = range(5)


def record(kind: int, body: bytes) -> bytes:
    return struct.pack("<IIQ", kind, 16 + len(body), 0) + body


def function(index: int, start: int, shift: int) -> bytes:
    lines = b"".join(struct.pack("<QII", start + shift + 4 * n, n + 1, 0) + file
                     for n, file in enumerate((b"a.js\0", b"\xff\0", b"b.js\0")))
    frames = (struct.pack("<II", 16, 0) + b"\1zR\0\1\x78\x10\1\x1b\x0c\7\x08"
              + struct.pack("<IIiI4x", 16, 24, -44, 16))
    return (record(UNWINDING_INFO, struct.pack("<3Q", len(frames) + 4, 4, 0) + frames + bytes(4))
            + record(DEBUG_INFO, struct.pack("<QQ", start, 3) + lines)
            + record(LOAD, struct.pack("<8x4Q", start, start, 16, index) + b"name\0" + bytes(16)))


kit.add("moved", struct.pack("<4I24x", 0x4a695444, 1, 40, 62)
        + function(1, 0x1000, 0) + function(2, 0x2000, 0x40)
        + record(MOVE, struct.pack("<8x5Q", 0x3000, 0x1000, 0x3000, 16, 1))
        + record(CLOSE, b"") + bytes(16))
