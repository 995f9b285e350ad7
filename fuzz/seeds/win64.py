import struct

import kit
import scenes

CODE, XDATA, PDATA = (n * scenes.SPACING for n in (1, 2, 3))

scenes.build(scenes.FUNCTIONS + "int _fltused; void __chkstk(void) {}", "x86_64-pc-windows-msvc")
kit.run("lld-link-19", "code.o", "/out:linked", "/dll", "/noentry", "/nodefaultlib", "/opt:noref",
        f"/align:{scenes.SPACING}", "/driver")
for back in (0, 2, 6):
    scenes.add(f"compiled-{back}", *scenes.sections("linked", ".text", ".rdata", ".pdata"),
               variant=back, pc=40)

# What compilers seldom write, each for 16 bytes of code that end in the epilog beside it.
FUNCTIONS = [
    ("01 04 02 00 0432 0130", "4883c420 5b c5f877 f3c3"),  # push %rbx; sub $32, %rsp
    ("02 06 06 00 0516 0a06 0632 02c0 0130 0002", "415c 5b 59 c3"),  # listed epilogs
    ("21 02 02 00 0264 0100" + struct.pack("<3I", CODE, CODE + 16, XDATA).hex(), "5b ebdd"),
    ("09 08 04 25 0803 0468 0100 0150 ffffffff" + "11" * 16, "488d6510 5d 48ffe0"),  # far handler
    ("81 08 0a 00 0879 00000100 0635 00000100 0411 00000200 001a", "5b e900100000"),  # far forms
]
INDIRECT = struct.pack("<3I", CODE + 0x100, CODE + 0x110, PDATA + 1)
code = xdata = pdata = b""
for info, epilog in FUNCTIONS:
    pdata += struct.pack("<3I", CODE + len(code), CODE + len(code) + 16, XDATA + len(xdata))
    code += bytes.fromhex(epilog).rjust(16, b"\x90")
    xdata += bytes.fromhex(info)
for back in (1, 2, 9):
    scenes.add(f"rare-{back}", code, xdata, pdata, variant=back, pc=8 * back)
scenes.add("indirect", code, xdata, pdata + INDIRECT, pc=0x104)
STACK_PROBE = bytes.fromhex("5150483d00100000488d4c2418").ljust(47, b"\x90") + b"\x58\x59\xc3"
scenes.add("stack-probe", STACK_PROBE.center(150, b"\xcc"), pc=60)
