import scenes

for cpu, flags in (("x86_64", 0), ("aarch64", scenes.AARCH64)):
    code, frames, table = scenes.linked_sites(cpu)
    scenes.add(f"{cpu}-one", code, frames, table, flags=flags)
    for distance in (13, 16):  # from a patchpoint to the return address of its call
        scenes.add(f"{cpu}-two-{distance}", code, frames, table + bytes(8) + table,
                   flags=flags | scenes.RETURN_ADDRESS, variant=distance)
