"""Builds Itanium files with binutils, and reads them with it."""

import pathlib
import re

from support import harness
from support.cores import HEADER, SEGMENT

PROGRAMS = pathlib.Path(__file__).parent / "programs"
PT_LOAD, PT_UNWIND = 1, 0x70000001


def tool(name, *arguments, **options):
    return harness.run(harness.tool(f"ia64-linux-gnu-{name}"), *arguments, **options)


def link(output, text, *options):
    """Assembles and links `text`, which may include files of PROGRAMS."""
    tool("as", "-xnone", f"-I{PROGRAMS}", "-o", f"{output}.o", input=text, cwd=output.parent)
    tool("ld", *options, "-o", output, f"{output}.o")
    return output


def symbols(path):
    return {name: int(address, 16) for address, _, name
            in map(str.split, tool("nm", "--defined-only", path).stdout.splitlines())}


def segments(path, kind):
    """The address and bytes of each."""
    data = path.read_bytes()
    header = HEADER.unpack_from(data)
    table = [SEGMENT.unpack_from(data, header[5] + i * SEGMENT.size) for i in range(header[10])]
    return [(address, data[offset:offset + size])
            for each, _, offset, address, _, size, _, _ in table if each == kind]


def instructions(*paths):
    """By IP: the predicate, the name without its hints, and the operands."""
    found = {}
    line = r"^ *(\w+):\t(?:\[...\])? *(?:\(p(\d+)\))? *([\w.]+) ?([^;<\n]*)"
    for path in paths:
        listing = tool("objdump", "-d", "--no-show-raw-insn", path).stdout
        for address, predicate, name, operands in re.findall(line, listing, re.M):
            ip = int(address, 16)
            parts = name.split(".")
            found[ip - ip % 16 + ip % 16 // 6] = (
                int(predicate or 0), ".".join(parts[:2]) if parts[0] in ("br", "cmp") else parts[0],
                re.split("[=,]", operands.strip()))
    return found


def readelf_entries(path):
    """The start, end and records of each entry."""
    listing = harness.run(harness.tool("readelf"), "-u", path).stdout
    return [(int(start, 16), int(end, 16), re.findall(r"^\s+([RPBX]\d+:.*)", rest, re.M))
            for start, end, rest in re.findall(r"^<.*>: \[(\w+)-(\w+)\].*\n((?:[ \t].*\n)*)",
                                               listing, re.M)]
