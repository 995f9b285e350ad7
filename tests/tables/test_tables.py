"""backstair tables, against readelf and llvm-readobj on whole system libraries."""

import json
import os
import pathlib
import re
import shutil
import struct

import pytest

from support import harness

WINE_DLLS = pathlib.Path("/usr/lib/x86_64-linux-gnu/wine/x86_64-windows")


def existing(path):
    return path if os.path.exists(path) else harness.missing(path)


def our_functions(path, *options):
    return harness.backstair_json("tables", path, *options)["functions"]


def changes(rows):
    """Of (address, rules) pairs, those at which something changes. The last at an address wins."""
    kept = []
    for address, rules in dict(rows).items():
        if not kept or kept[-1][1] != rules:
            kept.append((address, rules))
    return kept


def as_readelf(rule):
    if rule.startswith(("expr", "[expr")):
        return "exp" if rule[0] == "[" else "vexp"
    if "cfa" in rule:
        return rule.strip("[]").replace("cfa", "c" if rule[0] == "[" else "v")
    return {"same": "s"}.get(rule) or rule.removesuffix("+0")


def our_dwarf_rows(function):
    return changes((int(row["start"], 16), {
        "CFA": "exp" if row["cfa"].startswith("expr") else row["cfa"],
        **{"ra" if name in ("rip", "x30") else name: as_readelf(rule)
           for name, rule in row["registers"].items() if rule != "undefined"}
    }) for row in function["rows"])


def readelf_functions(path):
    """Each FDE's range and rows. An FDE without instructions has its CIE's row."""
    text = harness.run(harness.tool("readelf"), "--debug-dump=frames-interp,no-follow-links",
                       "--wide", path).stdout
    initial = {}
    for block in text.split("\n\n"):
        head, *lines = re.sub(r"r\d+ \((\w+)\)", r"\1", block).strip().splitlines() or [""]
        names = lines[0].split()[1:] if lines else []
        rows = [(int(address, 16), {name: rule for name, rule in zip(names, rules) if rule != "u"})
                for address, *rules in map(str.split, lines[1:])]
        if " CIE" in head and rows:
            initial[head.split()[0]] = rows[0][1]
        if fde := re.search(r"FDE cie=(\w+) pc=(\w+)\.\.(\w+)", head):
            start, end = int(fde[2], 16), int(fde[3], 16)
            rows = rows or [(start, initial[fde[1]])]
            if start < end:
                yield start, end, changes(row for row in rows if row[0] < end)


def check_against_readelf(path, least):
    ours = [(int(f["start"], 16), int(f["end"], 16), our_dwarf_rows(f))
            for f in our_functions(path)]
    theirs = list(readelf_functions(path))
    assert len(ours) == len(theirs) >= least
    for our_function, their_function in zip(ours, theirs):
        assert our_function == their_function


@pytest.mark.parametrize("cpu", ["x86_64", "aarch64"])
def test_whole_libc_agrees_with_readelf(cpu):
    native = f"/usr/lib/{cpu}-linux-gnu/libc.so.6"
    path = native if os.path.exists(native) else existing(f"/usr/{cpu}-linux-gnu/lib/libc.so.6")
    check_against_readelf(path, 3000)


def small_library(folder, *flags):
    source = "int g(int); int f(int n) { return g(n) + g(n + 1); }"
    harness.run(harness.tool("gcc"), "-shared", "-fPIC", "-nostdlib", "-O2", *flags, "-xc", "-",
                "-o", folder / "small.so", input=source)
    return folder / "small.so"


NO_EH_FRAME = "-fno-asynchronous-unwind-tables", "-fno-unwind-tables", \
    "-Wl,--no-ld-generated-unwind-info"


def test_debug_frame(tmp_path):
    path = small_library(tmp_path, "-g", *NO_EH_FRAME)
    check_against_readelf(path, 1)
    [function] = our_functions(path)
    assert function["table"] == ".debug_frame"
    row = function["rows"][2]
    assert our_functions(path, "--at", row["start"]) == [{**function, "rows": [row]}]


def test_elf_without_section_headers(tmp_path):
    path = small_library(tmp_path)
    expected = our_functions(path)
    data = bytearray(path.read_bytes())
    struct.pack_into("<Q", data, 0x28, 0)  # e_shoff
    path.write_bytes(data)
    assert expected and our_functions(path) == expected


def test_damaged_elf_files(tmp_path):
    path = small_library(tmp_path, "-Wl,-z,noseparate-code,-z,norelro", "-s")
    assert 500 < int(harness.run(harness.built("pe_probe"), path, 4000).stdout) < 4000


def play_prolog(codes):
    """The rules after llvm-readobj's codes have run, in the order of execution."""
    depth, cfa, base, pushed, moved = 8, None, None, {"rip": 8}, {}
    for _, operation, operands in codes:
        fields = dict(re.findall(r"(\w+)=(\w+)", operands.lower()))
        if operation == "PUSH_NONVOL":
            depth += 8
            pushed[fields["reg"]] = depth
        elif operation.startswith("ALLOC"):
            depth += int(fields["size"])
        elif operation == "SET_FPREG":
            base, cfa = depth, f"{fields['reg']}{depth - int(fields['offset'], 16):+}"
        elif operation.startswith("SAVE"):
            moved.setdefault(fields["reg"], int(fields["offset"], 16))
        else:
            assert operation == "PUSH_MACHFRAME"
            return None
    rules = {name: f"[cfa{offset - (base or depth):+}]" for name, offset in moved.items()}
    for name, at in pushed.items():
        rules[name] = f"[rsp{depth - at:+}]" if base and at > base else f"[cfa{-at:+}]"
    return cfa or f"rsp{depth:+}", rules


def readobj_functions(path):
    # LLVM 19 crashes on version 2, which Wine's DLLs do not use.
    reader = shutil.which("llvm-readobj-22") or harness.tool("llvm-readobj-19")
    text = harness.run(reader, "--unwind", path).stdout
    functions = {}
    for block in text.split("  RuntimeFunction {")[1:]:
        start, end, _, *chained = (int(word, 16)
                                   for word in re.findall(r"Address: .*\((0x\w+)\)", block))
        codes = [(int(offset, 16), *rest)
                 for offset, *rest in re.findall(r"(0x\w+): (\w+)(.*)", block)]
        functions[start] = end, codes[::-1], chained[0] if chained else None
    return functions


def inherited_codes(functions, start):
    parent = functions[start][2]
    return inherited_codes(functions, parent) + functions[parent][1] if parent else []


# BKS_MORE_DLLS may name files that cannot be shipped or fetched, such as Microsoft's own.
@pytest.mark.parametrize("name", ["ntdll.dll", "kernelbase.dll", "ucrtbase.dll",
                                  *os.environ.get("BKS_MORE_DLLS", "").split()])
def test_whole_dll_agrees_with_llvm_readobj(name, tmp_path):
    # llvm-readobj searches every symbol for each address.
    path = tmp_path / "stripped.dll"
    harness.run(harness.tool("llvm-objcopy-19"), "--strip-all", existing(WINE_DLLS / name), path)
    theirs = readobj_functions(path)
    ours = {int(function["start"], 16): function for function in our_functions(WINE_DLLS / name)}
    assert len(ours) > 1000
    assert list(ours) == [start for start, (end, *_) in theirs.items() if start < end]
    for start, function in ours.items():
        end, codes, _ = theirs[start]
        assert int(function["end"], 16) == end
        prolog = [code for code in codes if code[1] != "EPILOG"]
        for row in function["rows"][:None if prolog == codes else len(prolog) + 1]:
            for pc in (int(row["start"], 16), int(row["end"], 16) - 1):
                done = [code for code in prolog if code[0] <= pc - start]
                expected = play_prolog(inherited_codes(theirs, start) + done)
                assert row.get("interrupted", False) == (expected is None), hex(pc)
                assert expected in (None, (row["cfa"], row["registers"])), hex(pc)


def test_at_an_address_in_an_epilog_or_leaf(samples):
    path = samples / "small.dll"
    function = our_functions(path)[0]
    assert function["rows"][-1]["cfa"] != "rsp+8"
    last = int(function["end"], 16) - 1
    for address in (last, last - 0x180000000):
        [found] = our_functions(path, "--at", hex(address))
        assert [row["cfa"] for row in found["rows"]] == ["rsp+8"]
    leaf = re.search(r"(\w+) T elsewhere", harness.run(harness.tool("llvm-nm-19"), path).stdout)[1]
    assert harness.backstair("tables", path, "--at", "0x" + leaf).stdout.split()[1:] == [
        "leaf", "0x" + leaf, "cfa=rsp+8", "rip=[cfa-8]"]


def test_an_unknown_version_fails_and_the_rest_is_listed(samples, tmp_path):
    path = samples / "small.dll"
    first, *rest = our_functions(path)
    text = harness.run(harness.tool("llvm-objdump-19"), "--unwind-info", path).stdout
    rva = int(re.search(r"Unwind Info Address: (\w+)", text)[1], 16)
    text = harness.run(harness.tool("llvm-readobj-19"), "--sections", path).stdout
    start, offset = re.search(r"\.rdata.*?Address: (\w+).*?RawData: (\w+)", text, re.S).groups()
    data = bytearray(path.read_bytes())
    data[rva - int(start, 16) + int(offset, 16)] = 3
    (tmp_path / "new.dll").write_bytes(data)
    done = harness.backstair("tables", tmp_path / "new.dll", "--json", status=1)
    assert f"{first['start']}: unwind info version 3 is not supported" in done.stderr
    assert rest and json.loads(done.stdout)["functions"] == rest


def test_bad_input(samples, tmp_path):
    (tmp_path / "cut.dll").write_bytes((samples / "small.dll").read_bytes()[:1024])
    for *arguments, message in [(samples / "old.dll", "32-bit x86"),
                                (samples / "small.obj", "link it"),
                                (samples / "small.c", "neither an ELF file nor a PE image"),
                                (samples / "small.dll", "--at", "0x10", "no unwind table covers"),
                                (tmp_path / "cut.dll", "lies outside the file"),
                                (tmp_path, "not a regular file"),
                                (small_library(tmp_path, *NO_EH_FRAME), "holds no .eh_frame")]:
        done = harness.backstair("tables", *arguments, status=1)
        assert message in done.stderr and not done.stdout
