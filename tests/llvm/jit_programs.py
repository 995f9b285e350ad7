"""The programs of this folder as IR, and the ways to run them."""

import pathlib

from support import harness

PROGRAMS = pathlib.Path(__file__).parent / "programs"
ENGINES = ["mcjit", "orc-rtdyld", "orc-jitlink"]
NEWEST = 22
# The sanitized build has the newest release alone.
RELEASES = [NEWEST] if harness.SANITIZERS else [14, 16, 19, NEWEST]


def compile_to_ir(name, folder, *flags):
    """Every release reads the bitcode of the oldest."""
    output = (folder / name).with_suffix(".bc")
    harness.run(harness.tool("clang-14"), "-O2", "-g", "-fomit-frame-pointer", "-c", "-emit-llvm",
                "-I", harness.ROOT / "include", *flags, PROGRAMS / name, "-o", output)
    return output


def lli(engine, *arguments, release=NEWEST):
    return [harness.built(f"backstair-lli-{release}"), "--engine", engine,
            "--load", harness.built("libllvm_probe.so"), *arguments]


def line_of(function):
    """The line of chain.c that bears the function's mark."""
    lines = (PROGRAMS / "chain.c").read_text().splitlines()
    return next(n for n, text in enumerate(lines, 1) if f"/* @{function} */" in text)


CHAIN = [(name, line_of(name)) for name in ("difference", "compare", "sort", "main")]
