import scenes

scenes.build(scenes.FUNCTIONS, "x86_64-linux-gnu", "-march=x86-64-v4")
code = scenes.sections("code.o", ".text")[0]
for pc in range(0, len(code), 16):
    scenes.add(f"at-{pc}", code, flags=scenes.GUESS, variant=64, pc=pc)

scenes.build(scenes.FUNCTIONS, "aarch64-linux-gnu")
code = scenes.sections("code.o", ".text")[0]
for pc in range(0, len(code), 64):
    scenes.add(f"arm-at-{pc}", code, flags=scenes.GUESS | scenes.AARCH64, variant=2, pc=pc)
