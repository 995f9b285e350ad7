import pathlib
import struct

import kit
import scenes

AS_OBJECT, AS_FILE = 1, 2
NAME, STRINGS, FUNCTIONS = 1, 8, 9


def item(kind: int, payload: bytes) -> bytes:
    return struct.pack("<II", kind, len(payload)) + payload + bytes(-len(payload) % 8)


_, frames, header, _ = scenes.linked_frames("x86_64")
scenes.add("table", b"", frames, header, bytes(32) + item(NAME, b"region\0"), pc=4)
scenes.add("functions", b"", b"", b"", bytes(32) + item(FUNCTIONS, struct.pack("<3I", 0, 8, 0))
           + item(STRINGS, b"f\0"), pc=4)
kit.run("ld.lld-19", "code.o", "-o", "named", "-e", "0", "-S", "--nmagic",
        "--unresolved-symbols=ignore-all", f"-Ttext={scenes.SPACING:#x}")
kit.run("llvm-objcopy-19", "--add-gnu-debuglink=code.o", "named")
for variant in (AS_OBJECT, AS_FILE):
    scenes.add(f"elf-{variant}", b"", b"", b"", pathlib.Path("named").read_bytes(),
               variant=variant, pc=120)

# The last FDE claims more than a fuzzer may allocate.
last = max(fde for _, fde in struct.iter_unpack("<ii", header[12:])) + scenes.SPACING
damaged = frames[:last] + struct.pack("<I", 200 << 20) + frames[last + 4:]
scenes.add("too-long", b"", damaged, header)
