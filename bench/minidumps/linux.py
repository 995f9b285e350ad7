"""Samples a program on x86-64 Linux, and writes minidumps of it in Breakpad's form."""

import ctypes
import os
import re
import struct
import subprocess
import time
from pathlib import Path

SYSTEM_LIBRARY = re.compile(r"/(libc|libm|ld-linux-x86-64|libstdc\+\+|libgcc_s)\.so[.\d]*$", re.M)
SEIZE, INTERRUPT, GET_REGISTERS, DETACH, ALL_THREADS = 0x4206, 0x4207, 12, 17, 0x40000000
# Where user_regs_struct has rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8 to r15, and rip.
CONTEXT_ORDER = [10, 11, 12, 5, 19, 4, 13, 14, 9, 8, 7, 6, 3, 2, 1, 0, 16]
STACK_KEPT = 32 << 10
ptrace = ctypes.CDLL(None).ptrace
ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]


def read_thread(thread: int) -> tuple[bytes, int, bytes] | None:
    """Its context, its SP and the top of its stack."""
    if ptrace(SEIZE, thread, None, None) or ptrace(INTERRUPT, thread, None, None):
        return None
    os.waitpid(thread, ALL_THREADS)
    words = (ctypes.c_uint64 * 27)()
    if ptrace(GET_REGISTERS, thread, None, words):
        return None
    with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
        stack = os.pread(memory.fileno(), STACK_KEPT, words[19])
    ptrace(DETACH, thread, None, None)
    context = struct.pack("<48xI68x17Q", 0x100003, *(words[n] for n in CONTEXT_ORDER))
    return context, words[19], stack


def write(path: Path, threads: list[tuple[bytes, int, bytes]], maps: str) -> None:
    data = bytearray(32)

    def place(content: bytes) -> bytes:
        data.extend(content)
        return struct.pack("<2I", len(content), len(data) - len(content))

    entries = [struct.pack("<I20xQ", number, sp) + place(stack) + place(context)
               for number, (context, sp, stack) in enumerate(threads, 1)]
    streams = {7: struct.pack("<H18xI32x", 9, 0x8201), 0x47670009: maps.encode(),
               3: struct.pack("<I", len(entries)) + b"".join(entries)}
    directory = place(b"".join(struct.pack("<I", kind) + place(content)
                               for kind, content in streams.items()))
    data[:16] = struct.pack("<4s2I", b"MDMP", 0xa793, len(streams)) + directory[4:]
    path.write_bytes(data)


def sample(command: list[str], work: Path, folder: Path, count: int) -> None:
    """Each dump has a twin, NAME.withheld, in which the system's libraries have other paths. So has
    a program with a copy, PROGRAM.bare, which then takes its place."""
    twin = command[0] + ".bare" * Path(f"{command[0]}.bare").exists()
    with subprocess.Popen(command, cwd=work, stdout=subprocess.DEVNULL) as process:
        try:
            for number in range(count):
                time.sleep(0.02)
                if process.poll() is not None:
                    break
                proc = Path(f"/proc/{process.pid}")
                threads = [thread for task in (proc / "task").iterdir()
                           if (thread := read_thread(int(task.name)))]
                maps = (proc / "maps").read_text()
                write(folder / f"{number:04}.dmp", threads, maps)
                write(folder / f"{number:04}.withheld", threads,
                      SYSTEM_LIBRARY.sub(r"/withheld/\1", maps).replace(command[0], twin))
        finally:
            process.kill()
