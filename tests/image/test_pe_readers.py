"""The PE and COFF readers against llvm-readobj, and on damaged files."""

import re
import uuid

import pytest

from support import harness


def probe(path, kind):
    lines = harness.run(harness.built("pe_probe"), path).stdout.splitlines()
    return [tuple(line.split()[1:]) for line in lines if line.startswith(kind)]


def readobj(path, pattern, *options):
    text = harness.run(harness.tool("llvm-readobj-19"), *options, path).stdout
    return [tuple(str(int(word, 16)) if word.startswith("0x") else word for word in match)
            for match in re.findall(pattern, text, re.DOTALL)]


@pytest.mark.parametrize("name", ["small.obj", "big.obj", "small.dll"])
def test_sections_and_symbols(samples, name):
    path = samples / name
    sections = readobj(path, r"Name: (\S+).*?RawDataSize: (\d+)", "--sections")
    assert sections and probe(path, "section") == sections
    symbols = readobj(path, r"Symbol {\s+Name: (\S+)\s+Value: (\d+)\s+Section: \S+ \((-?\d+)\)",
                      "--symbols")
    assert "a_function_with_a_long_name" in [symbol[0] for symbol in symbols]
    assert probe(path, "symbol") == symbols


@pytest.mark.parametrize("name", ["small.obj", "big.obj"])
def test_relocations(samples, name):
    pattern = r"Offset: (\w+)\s+Type: \w+ \((\d+)\).*?SymbolIndex: (\d+)"
    expected = readobj(samples / name, pattern, "--relocs", "--expand-relocs")
    assert expected and probe(samples / name, "relocation") == expected


def test_exports_and_codeview(samples):
    path = samples / "small.dll"
    [exported] = readobj(path, r"Name: (exported)\s+RVA: (\w+)", "--coff-exports")
    assert probe(path, "export") == [exported, ("forwarded", "0")]
    [(guid, age)] = readobj(path, r"PDBGUID: ([^\n]+)\s+PDBAge: (\d+)", "--coff-debug-directory")
    [(name, our_age, our_guid)] = probe(path, "codeview")
    assert (name, our_age) == ("small.pdb", age)
    assert uuid.UUID(bytes_le=bytes.fromhex(our_guid)) == uuid.UUID(guid)


@pytest.mark.parametrize("name", ["small.obj", "big.obj", "small.dll"])
def test_damaged_copies(samples, name):
    assert 500 < int(harness.run(harness.built("pe_probe"), samples / name, 4000).stdout) < 4000
