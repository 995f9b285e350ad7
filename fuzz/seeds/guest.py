"""What QEMU says in a visit to a guest with two pages of RAM, and then in a later one."""

import json
import struct

from kit import add

RAM = ('FlatView #0\r\n AS "memory", root: system\r\n'
       "  0000000000000000-0000000000001fff (prio 0, ram): pc.ram\r\n")
HOST = "Host virtual address for 0x0 (pc.ram) is 0x10\r\n"
REGISTERS, IMAGE = "CPU#0\r\nIDT= fffffe0000000000", "gpa: 0x1000\r\n"
NOTE = struct.pack("<3I12s", 11, 0, 0, b"VMCOREINFO")
PAGE = bytes(4096)


def qmp(*answers: object) -> bytes:
    messages = [{"QMP": {}}, {"event": "STOP"}, {"return": {}},
                *({"return": answer} for answer in answers)]
    return "".join(json.dumps(message) + "\r\n" for message in messages).encode()


def printed(content: bytes) -> str:
    return "0:" + "".join(f" {word:#x}" for (word,) in struct.iter_unpack("<Q", content))


def gdb(*packets: str) -> bytes:
    return "".join(f"+${text}#{sum(text.encode()) % 256:02x}" for text in packets).encode()


def monitor(text: str) -> list[str]:
    return ["O" + text.encode().hex(), "OK"]


add("qmp", b"\1" + qmp(RAM, HOST, REGISTERS, IMAGE, {}, printed(NOTE), printed(bytes(24)),
                       printed(PAGE), {"running": True}, {}, printed(PAGE), REGISTERS, {},
                       {}),
    qmp(printed(PAGE)))
halves = [PAGE[:2048].hex()] * 2
visit = ["OK", *monitor(RAM), *monitor(HOST), *monitor(REGISTERS), *monitor(IMAGE), NOTE.hex(),
         bytes(24).hex(), *halves, *monitor(REGISTERS), "OK", "OK", "OK"]
add("gdb-running", b"\0" + gdb("T02thread:01;", "0", *visit),
    gdb("T02", "1", "OK", *halves, "OK"))
add("gdb-silent", b"\0" + gdb("0", *monitor("8.1.0"), *monitor("VM status: paused"), *visit))
