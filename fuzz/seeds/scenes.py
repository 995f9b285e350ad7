"""Compiles the code and tables that fuzz/support/scene.h lays out."""

import pathlib
import struct

import kit

SPACING = 0x10000
AARCH64, GUESS, RETURN_ADDRESS = 1, 2, 4

FUNCTIONS = """
__attribute__((weak)) long use(void *p) { return (long)p; }
__attribute__((weak)) void release(long *p) { *p = 0; }
long leaf(long a) { return a + 1; }
long saves(long a, long b, double c) { return a ? use(&a) * use(&b) + b * c : leaf(b); }
long dynamic(long n) { return use(__builtin_alloca(n)) + n; }
long aligned(long a) { _Alignas(64) char big[3000]; return use(big) + a; }
long tail(long a) { return use((void *)(use((void *)a) + a)); }
long cleans(void) { __attribute__((cleanup(release))) long a = 0; return use(&a); }
"""

# What compilers seldom write. The numbers are registers of both CPUs.
RARE_FRAMES = """
rare: .cfi_startproc
.cfi_signal_frame
.cfi_personality 0x9b, rare
.cfi_lsda 0x1b, rare
nop; .cfi_def_cfa 6, 16; .cfi_offset 3, -16; .cfi_remember_state
nop; .cfi_register 12, 3; .cfi_same_value 13; .cfi_undefined 14; .cfi_remember_state
nop; .cfi_restore 3; .cfi_restore 16; .cfi_offset 72, 8; .cfi_restore_state
.skip 80; .cfi_restore_state; .cfi_escape 0x2e, 8, 0x14, 3, 1, 0x2f, 12, 1, 0x13, 0x7e
nop; .cfi_escape 0x0f, 3, 0x76, 8, 0x06, 0x10, 3, 2, 0x76, 0, 0x16, 12, 2, 0x23, 8
nop; .cfi_endproc
lands: .cfi_startproc
.cfi_def_cfa 6, 16; .cfi_offset 0, -32; .cfi_offset 1, -24
.byte 0xe8, 0, 0, 0, 0, 0x48, 0x8b, 0x6d, 0x00, 0x48, 0x89, 0xcc, 0x59, 0xff, 0xe1, 0xcc
.cfi_endproc
lands_on_aarch64: .cfi_startproc
.cfi_offset 0, -32; .cfi_offset 1, -24; .cfi_offset 2, -16; .cfi_offset 3, -8
.long 0x94000000, 0x14000001, 0x8b2463ff, 0xd65f03c0
.cfi_endproc
outermost: .cfi_startproc
.cfi_undefined 16; .cfi_undefined 30
nop; .cfi_endproc
"""


def add(name: str, *parts: bytes, flags: int = 0, variant: int = 0, pc: int = 0,
        shift: int = 0) -> None:
    kit.add(name, struct.pack("<BBH4xQ", flags, variant, pc, shift) + parts[0], *parts[1:])


def build(source: str, target: str, *options: str, language: str = "c") -> None:
    """Makes code.o."""
    kit.run("clang-19", f"--target={target}", "-O1", "-w", "-c", "-x", language, "-", "-o",
            "code.o", *options, text=source)


def sections(file: str, *names: str) -> list[bytes]:
    kit.run("llvm-objcopy-19", *(f"--dump-section={name}=out{name}" for name in names), file,
            "unused")
    return [pathlib.Path(f"out{name}").read_bytes() for name in names]


def link(*names: str) -> list[bytes]:
    """These sections of code.o, with the first three at the addresses of a scene's parts."""
    places = [f"--section-start={name}={n * SPACING:#x}" for n, name in zip((1, 2, 3), names)]
    kit.run("ld.lld-19", "code.o", "-o", "linked", "-e", "0", "--eh-frame-hdr",
            "--unresolved-symbols=ignore-all", "--no-check-sections", *places)
    return sections("linked", *names)


def assembly(text: str) -> str:
    """A C statement that holds it."""
    return "__asm__(" + "".join(f'"{line}\\n"' for line in text.splitlines()) + ");"


def linked_frames(cpu: str) -> list[bytes]:
    """Code, .eh_frame, .eh_frame_hdr and .debug_frame."""
    build(assembly(".cfi_sections .eh_frame, .debug_frame" + RARE_FRAMES) + FUNCTIONS,
          f"{cpu}-linux-gnu", "-fexceptions", "-g", "-fforce-dwarf-frame",
          *(["-mbranch-protection=pac-ret"] if cpu == "aarch64" else []))
    return link(".text", ".eh_frame", ".eh_frame_hdr", ".debug_frame")


SITES = """
declare void @llvm.experimental.stackmap(i64, i32, ...)
declare void @llvm.experimental.patchpoint.void(i64, i32, ptr, i32, ...)
declare token @llvm.experimental.gc.statepoint.p0(i64, i32, ptr, i32, i32, ...)
declare ptr addrspace(1) @llvm.experimental.gc.relocate.p1(token, i32, i32)
define void @values(i64 %a, double %b) uwtable {
  %slot = alloca i64
  call void (i64, i32, ptr, i32, ...) @llvm.experimental.patchpoint.void(
      i64 1, i32 20, ptr inttoptr (i64 65536 to ptr), i32 0, i64 %a)
  call void (i64, i32, ...) @llvm.experimental.stackmap(
      i64 1, i32 8, i64 %a, double %b, ptr %slot, i64 7, i64 123456789012)
  ret void
}
define ptr addrspace(1) @roots(ptr addrspace(1) %p, ptr %f) uwtable gc "statepoint-example" {
  %site = call token (i64, i32, ptr, i32, i32, ...) @llvm.experimental.gc.statepoint.p0(
      i64 2, i32 0, ptr elementtype(void ()) %f, i32 0, i32 0, i32 0, i32 0)
      ["deopt"(i32 5), "gc-live"(ptr addrspace(1) %p)]
  %moved = call ptr addrspace(1) @llvm.experimental.gc.relocate.p1(token %site, i32 0, i32 0)
  ret ptr addrspace(1) %moved
}
"""


def linked_sites(cpu: str) -> list[bytes]:
    """Code, .eh_frame and .llvm_stackmaps."""
    build(SITES, f"{cpu}-linux-gnu", language="ir")
    return link(".text", ".eh_frame", ".llvm_stackmaps")
