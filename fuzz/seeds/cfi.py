import scenes

HEADER_ALONE = 1

for cpu, flags in (("x86_64", 0), ("aarch64", scenes.AARCH64)):
    code, frames, header, debug = scenes.linked_frames(cpu)
    scenes.add(f"{cpu}-indexed", code, frames, header, flags=flags, pc=136, shift=1 << 36)
    scenes.add(f"{cpu}-header", code, frames, header, flags=flags, variant=HEADER_ALONE, pc=1)
    scenes.add(f"{cpu}-bare", code, frames + bytes(1024), flags=flags, pc=4)
    scenes.add(f"{cpu}-debug", code, b"", b"", debug, flags=flags, pc=3)
