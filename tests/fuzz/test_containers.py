"""Damaged files and dumps, built in code. Most would cost a reader far more than their size, since
their entries share bytes or only claim a size. Those must stay within a cap."""

import json
import lzma
import resource
import struct

import pytest

from kernel.toy import Build, Toy, flatten, words
from support import harness
from support.cores import HEADER, NT_FILE, PAGE, PT_LOAD, PT_NOTE, SECTION, SEGMENT

MANY, MIB = 30000, 1 << 20
CPU_SECONDS, MEMORY = 10, 192 * MIB
ET_DYN, ET_CORE, X86_64, PT_DYNAMIC = 3, 4, 62, 2
SHT_PROGBITS, SHT_STRTAB, SHT_NOTE = 1, 3, 7
BASE = 0x10000000


def cap():
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    if not harness.SANITIZERS:
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))


@pytest.fixture
def run(tmp_path):
    def run_on(command, content, *options, status=0):
        (tmp_path / "input").write_bytes(content)
        done = harness.backstair(command, tmp_path / "input", "--json", *options, status=status,
                                 preexec_fn=cap)
        assert "out of memory" not in done.stderr
        return done
    return run_on


def elf(kind, body, segments=(), sections=()):
    """The body lies right after the header, and the last section holds the names."""
    tables = HEADER.size + len(body)
    return (HEADER.pack(b"\x7fELF\2\1\1", kind, X86_64, 1, 0, tables,
                        tables + SEGMENT.size * len(segments) if sections else 0, 0, HEADER.size,
                        SEGMENT.size, len(segments), SECTION.size, len(sections),
                        max(len(sections) - 1, 0))
            + body + b"".join(segments) + b"".join(sections))


def section(kind, offset, size, name=0):
    return SECTION.pack(name, kind, 0, 0, HEADER.size + offset, size, 0, 0, 4, 0)


def segment(kind, offset, address, size, flags=5):
    return SEGMENT.pack(kind, flags, HEADER.size + offset, address, address, size, size, 4)


def note(kind, body):
    return struct.pack("<3I8s", 5, len(body), kind, b"CORE") + body + bytes(-len(body) % 4)


def stack_map(count, address=0):
    """Each function has one record."""
    return (struct.pack("<4I", 3, count, 0, count) + words(address, 8, 1) * count
            + words(7, 0, 0) * count)


def functions(done):
    return [site.get("function") for site in json.loads(done.stdout)["records"]]


def test_elf_headers_that_share_their_notes(run):
    head = b"\0.llvm_stackmaps\0".ljust(32, b"\0") + stack_map(1)
    sections = [bytes(SECTION.size), section(SHT_PROGBITS, 32, len(head) - 32, name=1),
                *[section(SHT_NOTE, len(head), 2 * MIB)] * MANY, section(SHT_STRTAB, 0, 32)]
    segments = [segment(PT_NOTE, len(head), 0, 2 * MIB)] * MANY
    done = run("stackmap", elf(ET_DYN, head + bytes(2 * MIB), segments, sections))
    assert len(functions(done)) == 1


def test_elf_sections_that_share_an_endless_name(run):
    sections = [section(SHT_STRTAB, 0, 16 * MIB)] * 2 * MANY
    done = run("tables", elf(ET_DYN, b"x" * 16 * MIB, sections=sections), status=1)
    assert "holds no .eh_frame" in done.stderr


def coff(sections, symbols=(), strings=b""):
    """A section is a name, flags, contents and relocations."""
    start = 20 + 40 * len(sections)
    table = body = b""
    for name, flags, contents, relocations in sections:
        at = start + len(body)
        table += struct.pack("<8s8x3I4xH2xI", name, len(contents), at, at + len(contents),
                             len(relocations), flags)
        body += contents + b"".join(relocations)
    return (struct.pack("<2H3I4x", 0x8664, len(sections), 0, start + len(body), len(symbols))
            + table + body + b"".join(symbols) + struct.pack("<I", 4 + len(strings)) + strings)


TEXT = (b".text", 0x60000020, b"\xc3", [])
LONG_NAME = b"f" * 60000
FUNCTION_WITH_LONG_NAME = struct.pack("<3IhH2B", 0, 4, 0, 1, 0x20, 2, 0)


def test_coff_functions_that_share_a_long_name(run):
    relocations = [struct.pack("<2IH", 16 + 24 * i, 0, 1) for i in range(MANY)]
    names = functions(run("stackmap", coff([TEXT, (b".llvm_st", 0, stack_map(MANY), relocations)],
                                           [FUNCTION_WITH_LONG_NAME], LONG_NAME)))
    assert len(names) == MANY and names[0].startswith("fff") and not names[-1]


@pytest.mark.parametrize("what", ["symbols", "file names"])
def test_codeview_that_shares_a_long_name(tmp_path, what):
    if what == "symbols":
        content = coff([TEXT], [FUNCTION_WITH_LONG_NAME] * MANY, LONG_NAME)
    else:
        strings, files = b"f" * (MIB - 1) + b"\0", bytes(MIB)
        codeview = (struct.pack("<3I", 4, 0xf3, len(strings)) + strings
                    + struct.pack("<2I", 0xf4, len(files)) + files)
        content = coff([TEXT, (b".debug$S", 0x42000040, codeview, [])])
    (tmp_path / "input").write_bytes(content)
    done = harness.run(harness.built("pdb_tool"), "placed", tmp_path, tmp_path / "input",
                       preexec_fn=cap)
    assert what in done.stdout and "far larger than the file" in done.stdout


@pytest.mark.parametrize("kind, complaint", [(0x20, "over 4 times its size"),
                                             (0, "far larger than the file")])
def test_loading_symbols_that_share_a_long_name(tmp_path, kind, complaint):
    symbol = struct.pack("<3IhH2B", 0, 4, 0, 1, kind, 2, 0)
    (tmp_path / "input").write_bytes(coff([TEXT], [symbol] * MANY, LONG_NAME))
    done = harness.run(harness.built("pdb_tool"), "link", tmp_path, tmp_path / "input",
                       preexec_fn=cap, status=None)
    assert complaint in done.stdout + done.stderr


def test_macho_fixups_with_a_long_list_of_segments(run):
    segment_count, start = MIB, 32 + 152 + 16
    fixups = (struct.pack("<8I", 0, 28, 0, 0, 0, 1, 0, segment_count) + bytes(4 * segment_count - 4)
              + struct.pack("<I6xH", 4 + 4 * segment_count, 2))
    table = stack_map(MANY, address=0x1000)
    content = (struct.pack("<8I", 0xfeedfacf, 0x01000007, 3, 6, 2, start - 32, 0, 0)
               + struct.pack("<2I56xI4x", 0x19, 152, 1)
               + struct.pack("<16s24xQI28x", b"__llvm_stackmaps", len(table), start)
               + struct.pack("<4I", 0x80000034, 16, start + len(table), len(fixups))
               + table + fixups)
    assert len(functions(run("stackmap", content))) == MANY


def thread_note(pc):
    return note(1, bytes(112) + words(*[0] * 16, pc, *[0] * 10))


def core_of_library(names_size, more_segments, copies=1):
    """Each thread is in a copy of a library whose file is gone, and whose names lie at 2 * BASE."""
    dynamic = words(4, 0x200, 5, 2 * BASE, 6, 0x300, 10, names_size, 0, 0)
    library = elf(ET_DYN, dynamic, [SEGMENT.pack(PT_LOAD, 5, 0, 0, 0, PAGE, PAGE, PAGE),
                                    segment(PT_DYNAMIC, 0, HEADER.size, len(dynamic))])
    library = (library.ljust(0x200, b"\0") + struct.pack("<2I248x", 0, 1)
               + struct.pack("<I2BH2Q", 0, 0x12, 0, 1, 0x800, 16)).ljust(PAGE, b"\0")
    places = range(BASE, BASE + copies * PAGE, PAGE)
    notes = b"".join(thread_note(at + 0x800) for at in places) + note(
        NT_FILE, words(copies, PAGE) + b"".join(words(at, at + PAGE, 0) for at in places)
        + b"".join(b"/gone/%d.so\0" % at for at in places))
    body = library * copies + notes
    segments = [segment(PT_NOTE, copies * PAGE, 0, len(notes)),
                segment(PT_LOAD, 0, BASE, copies * PAGE),
                *(segment(PT_LOAD, len(body), 2 * BASE + at, size) for at, size in more_segments)]
    return elf(ET_CORE, body + b"named".ljust(max(size for _, size in more_segments), b"\0"),
               segments)


def first_names(done):
    return [thread["frames"][0].get("function") for thread in json.loads(done.stdout)["threads"]]


def test_a_core_that_claims_a_huge_table_of_names(run):
    assert first_names(run("stack", core_of_library(PAGE, [(0, PAGE)]))) == ["named"]
    claimed = 250 * MIB
    ends = [(0, PAGE), (claimed - PAGE, PAGE)]
    assert first_names(run("stack", core_of_library(claimed, ends))) == [None]


def test_a_core_whose_segments_share_their_bytes(run):
    done = run("stack", core_of_library(250 * MIB, [(i * MIB, MIB) for i in range(250)]))
    assert first_names(done) == [None] and "segments overlap" in done.stderr


def test_modules_that_share_a_table_of_names(tmp_path):
    (tmp_path / "core").write_bytes(core_of_library(4 * MIB, [(0, 4 * MIB)], copies=70))
    done = harness.backstair("stack", tmp_path / "core", "--json")
    assert first_names(done) == ["named"] * 63 + [None] * 7 and "limit is 256 MiB" in done.stderr


def test_a_module_ends_where_it_says_though_a_segment_wraps(run):
    library = elf(ET_DYN, b"", [SEGMENT.pack(PT_LOAD, 5, 0, 0, 0, PAGE, size, PAGE)
                                for size in (PAGE, 2**64 - PAGE)]).ljust(PAGE, b"\0")
    notes = (thread_note(BASE + 8) + thread_note(2 * BASE)
             + note(NT_FILE, words(1, PAGE, BASE, BASE + PAGE, 0) + b"/gone.so\0"))
    done = run("stack", elf(ET_CORE, library + notes, [segment(PT_NOTE, PAGE, 0, len(notes)),
                                                       segment(PT_LOAD, 0, BASE, PAGE)]))
    assert ["module" in thread["frames"][0]
            for thread in json.loads(done.stdout)["threads"]] == [True, False]


def core_with_gdb_list(folder, memory, objects, pcs):
    """`objects` has an offset in `memory` and a size for each entry of the list."""
    harness.run(harness.tool("gcc"), "-shared", "-nostdlib", "-xassembler", "-", "-o",
                folder / "library", f"-Wl,--defsym=__jit_debug_descriptor={BASE}", input="nop\n")
    library = (folder / "library").read_bytes()
    entries = 2 * BASE + 24
    listing = words(1, 0, entries) + b"".join(
        words(entries + 32 * i if i < len(objects) else 0, 0, 3 * BASE + offset, size)
        for i, (offset, size) in enumerate(objects, 1))
    notes = b"".join(map(thread_note, pcs)) + note(
        NT_FILE, words(1, PAGE, BASE, BASE + 2 * PAGE, 0) + bytes(folder / "library") + b"\0")
    return elf(ET_CORE, library[:PAGE] + listing + memory + notes, [
        segment(PT_NOTE, PAGE + len(listing + memory), 0, len(notes)),
        segment(PT_LOAD, 0, BASE, PAGE), segment(PT_LOAD, PAGE, 2 * BASE, len(listing)),
        segment(PT_LOAD, PAGE + len(listing), 3 * BASE, len(memory))])


def test_gdb_jit_objects_that_share_their_sections(run, tmp_path):
    memory = elf(ET_DYN, b"", sections=[bytes(SECTION.size)] * 2 * MANY)
    content = core_with_gdb_list(tmp_path, memory, [(0, len(memory))] * MANY, [4 * BASE])
    assert "has objects that overlap" in run("stack", content).stderr


def test_gdb_jit_objects_that_share_their_bytes(run, tmp_path):
    pcs = range(4 * BASE, 4 * BASE + 100)
    heads = [elf(ET_DYN, b"", sections=[SECTION.pack(0, SHT_PROGBITS, 6, pc, 0, 1, 0, 0, 1, 0)])
             for pc in pcs]
    objects = [(i * len(head), 4 * MIB) for i, head in enumerate(heads)]
    memory = b"".join(heads) + bytes(4 * MIB)
    done = run("stack", core_with_gdb_list(tmp_path, memory, objects, pcs))
    assert "[gdb-jit]" in done.stdout and "objects overlap" in done.stderr


def read_dump(path, content, address, length):
    path.write_bytes(content)
    return harness.run(harness.built("read_dump"), path, address, length).stdout


def test_a_cores_own_bytes_win_wherever_a_read_starts(tmp_path):
    library = elf(ET_DYN, b"", [SEGMENT.pack(PT_LOAD, 5, 0, 0, 0, 3 * PAGE, 3 * PAGE, PAGE)])
    (tmp_path / "library").write_bytes(library.ljust(3 * PAGE, b"f"))
    notes = thread_note(BASE) + note(NT_FILE, words(1, PAGE, BASE, BASE + 3 * PAGE, 0)
                                     + bytes(tmp_path / "library") + b"\0")
    content = elf(ET_CORE, library.ljust(PAGE, b"f") + b"c" * PAGE + notes, [
        segment(PT_NOTE, 2 * PAGE, 0, len(notes)), segment(PT_LOAD, 0, BASE, PAGE),
        segment(PT_LOAD, PAGE, BASE + 2 * PAGE, PAGE),
        segment(PT_LOAD, 0, 2 * BASE, PAGE), segment(PT_LOAD, PAGE, 2 * BASE + 2, PAGE)])
    assert read_dump(tmp_path / "core", content, BASE + 2 * PAGE - 2, 4) == "ffcc"
    assert read_dump(tmp_path / "core", content, 2 * BASE, 4) == "\x7fEcc"


def pe_headers(image_size):
    return (struct.pack("<2s58xI4s", b"MZ", 64, b"PE") + struct.pack("<H14xH2x", 0x8664, 240)
            + struct.pack("<H54x2I176x", 0x20b, image_size, PAGE)).ljust(PAGE, b"f")


def minidump(image_size, address, memory):
    """One thread in the module a.dll, and one range of memory."""
    start, name = 32 + 4 * 12, struct.pack("<I", 10) + "a.dll".encode("utf-16-le")
    context = struct.pack("<48xI196xQ", 0x100003, BASE + 0x800)
    streams = {7: struct.pack("<H18xI", 9, 2),
               3: struct.pack("<I40x2I", 1, len(context), start + len(name)),
               4: struct.pack("<IQI8xI84x", 1, BASE, image_size, start),
               5: struct.pack("<IQ2I", 1, address, len(memory), start + len(name + context))}
    directory, body = b"", name + context + memory
    for kind, stream in streams.items():
        directory += struct.pack("<3I", kind, len(stream), start + len(body))
        body += stream
    return struct.pack("<4s3I16x", b"MDMP", 0xa793, 4, 32) + directory + body


def test_a_minidump_that_claims_a_huge_image(run):
    assert first_names(run("stack", minidump(500 * MIB, BASE, pe_headers(500 * MIB)))) == [None]


def test_a_minidumps_own_bytes_win_wherever_a_read_starts(tmp_path):
    (tmp_path / "a.dll").write_bytes(pe_headers(PAGE))
    content = minidump(PAGE, BASE + 0x800, b"dd")
    assert read_dump(tmp_path / "dump", content, BASE + 0x7fe, 6) == "ffddff"


DWARF = """
.text
function: .skip 16
.section .debug_abbrev
.byte 1, 0x11, 1, 0x11, 0x01, 0x12, 0x0b, 0, 0  # a unit with a low and a high PC
.byte 2, 0x2e, 1, 0x11, 0x01, 0x12, 0x0b, 0x03, 0x08, 0, 0  # a function, also with a name
.byte 3, 0x39, 1, 0x01, 0x13, 0, 0  # a namespace with a sibling
.byte 4, 0x0b, 1, 0x01, 0x13, 0, 0  # a block with a sibling
.byte 5, 0x2e, 0, 0x55, 0x17, 0, 0  # a function with ranges
.byte 6, 0x0b, 0, 0x55, 0x17, 0, 0  # a block with ranges
.byte 0
.section .debug_ranges
.fill 100000, 8, 0x100
.quad 0, 0
.section .debug_info
unit: .long end - unit - 4; .short 4; .long 0; .byte 8
.byte 1; .quad function; .byte 16
.byte 2; .quad function; .byte 16; .asciz "named"
.rept {count}; .byte {abbreviation}; .long {value}; .endr
.fill 100
end:
"""


@pytest.mark.parametrize("abbreviation, count, value, is_inside", [
    pytest.param(3, 60, ". + 4 - unit", False, id="namespaces whose sibling is their child"),
    pytest.param(4, 60, ". + 4 - unit", True, id="blocks whose sibling is their child"),
    pytest.param(5, MANY, 0, False, id="functions that share their ranges"),
    pytest.param(6, MANY, 0, True, id="blocks that share their ranges")])
def test_dwarf_that_multiplies_the_work(tmp_path, abbreviation, count, value, is_inside):
    text = DWARF.format(abbreviation=abbreviation, count=count, value=value)
    harness.run(harness.tool("gcc"), "-shared", "-nostdlib", "-Wl,-Ttext=0x1000,-x", "-xassembler",
                "-", "-o", tmp_path / "input",
                input=text if is_inside else text.replace('"named"', '"named"; .byte 0'))
    done = harness.run(harness.built("symbolize_file"), tmp_path / "input", 0, input="0x1004\n",
                       preexec_fn=cap)
    assert done.stdout.split() == ["named", "0"]
    assert ("more ranges than bytes" in done.stderr) == (abbreviation == 5)


@pytest.mark.parametrize("compression", ["none", "zlib", "zlib-gnu"])
@pytest.mark.parametrize("end, name", [("\\0", "n" * 100), ("", "")], ids=["ended", "endless"])
def test_a_dwarf_string_must_end_within_its_section(tmp_path, compression, end, name):
    text = (DWARF.format(abbreviation=0, count=0, value=0).replace("0x03, 0x08", "0x03, 0x0e")
            .replace('.asciz "named"', ".long 0")
            + f'.section .debug_str, ""\n.ascii "{"n" * 100}{end}"\n')
    harness.run(harness.tool("gcc"), "-shared", "-nostdlib", "-Wl,-Ttext=0x1000,-x", "-xassembler",
                f"-Wl,--compress-debug-sections={compression}", "-", "-o", tmp_path / "input",
                input=text)
    done = harness.run(harness.built("symbolize_file"), tmp_path / "input", 0, input="0x1004\n")
    assert done.stdout.split("\t")[0] == name


def test_minidebuginfo_that_is_cut_short(tmp_path):
    names, packed = b"\0.gnu_debugdata\0", lzma.compress(bytes(range(256)), preset=0)[:-20]
    (tmp_path / "input").write_bytes(elf(ET_DYN, names + packed, sections=[
        bytes(SECTION.size), section(SHT_PROGBITS, len(names), len(packed), name=1),
        section(SHT_STRTAB, 0, len(names))]))
    done = harness.run(harness.built("symbolize_file"), tmp_path / "input", 0, input="0x1004\n",
                       preexec_fn=cap)
    assert "its compressed data is damaged" in done.stderr


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    harness.built("libbackstair-kernel.so")
    return Build(tmp_path_factory.mktemp("toy"), "x86_64")


def with_hole(content, size):
    """A flattened file that also writes one byte far away."""
    flat = flatten(content)
    return flat[:-16] + struct.pack(">2qx", size, 1) + flat[-16:]


def test_a_vmcore_whose_segments_are_larger_than_the_file(run, kernel):
    shared = elf(ET_CORE, bytes(16 * MIB),
                 [segment(PT_LOAD, 0, i << 24, 16 * MIB) for i in range(2 * MANY)])
    hollow = with_hole(elf(ET_CORE, b"", [segment(PT_LOAD, 0, 0, 1 << 50)]), 1 << 51)
    for content in (flatten(shared[:HEADER.size])[:-16] + struct.pack(">2q", 0, len(shared))
                    + shared + struct.pack(">2q", -1, -1), hollow):
        assert "far larger than the file" in run("stack", content, status=1).stderr


@pytest.mark.parametrize("group", [b"\xff" * 512, b"\1" + bytes(511)], ids=["full", "sparse"])
def test_a_kdump_bitmap_without_pages(run, kernel, group):
    bitmap = group * (16 * MIB // len(group))
    header = b"KDUMP   " + struct.pack("<I412x4I", 1, 0, PAGE, 1, 2 * len(bitmap) // PAGE)
    done = run("stack", header.ljust(2 * PAGE, b"\0") + bitmap * 2, status=1)
    assert "no VMCOREINFO" in done.stderr


def test_kallsyms_whose_few_bytes_make_endless_names(run, kernel):
    toy, count = Toy(kernel).add_btf().add_kallsyms(), MIB
    names, offsets, tokens = (0xffffffffd0000000 + i * 16 * MIB for i in range(3))
    for start, page in ((names, b"\1" * PAGE), (offsets, bytes(PAGE))):
        toy.write(start, page)
        for at in range(start, start + 4 * count + PAGE, PAGE):
            toy.map(at, toy.pages[start])
    toy.write(tokens, b"t" * 511 + bytes(PAGE))
    toy.locate(kallsyms_names=names, kallsyms_offsets=offsets, kallsyms_token_table=tokens,
               kallsyms_token_index=offsets, kallsyms_num_syms=toy.place(words(count)))
    assert "the dump's are damaged" in run("stack", toy.elf(), status=1).stderr


def test_a_kernel_whose_text_ends_after_its_data(run, tmp_path):
    toy = Toy(Build(tmp_path, "aarch64")).add_btf()
    toy.symbols = [(address + 64 * MIB * (name == "_etext"), kind, name)
                   for address, kind, name in toy.symbols if name != "init_task"]
    assert "CONFIG_KALLSYMS_ALL" in run("stack", toy.add_kallsyms().elf(), status=1).stderr


def test_a_module_that_claims_huge_data(run, kernel):
    toy = Toy(kernel).add_btf().add_kallsyms()
    core_size = kernel.at["toy_module"] + 80
    toy.write(core_size, struct.pack("<I", 250 * MIB))
    done = run("stack", toy.elf(), "--search", kernel.folder)
    assert "lacks the build ID of the module toy_driver, so no debug file" in done.stderr
    assert "module_wait" in done.stdout
