"""Compiles the programs in tests/image/programs to COFF objects with CodeView."""

from support import harness

PROGRAMS = harness.ROOT / "tests/image/programs"


def compile_object(source, output, *flags):
    harness.run(harness.tool("clang-19"), "--target=x86_64-pc-windows-msvc", "-g", "-gcodeview",
                "-fno-stack-protector", "-fno-addrsig", *flags, "-c", PROGRAMS / source,
                "-o", output)
    return output


def line_of(mark, source="jit.c"):
    """The number of the line that holds the comment `mark`."""
    lines = (PROGRAMS / source).read_text().splitlines()
    return next(n for n, text in enumerate(lines, 1) if f"/* {mark} */" in text)
