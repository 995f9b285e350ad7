"""`backstair tables` against `readelf -u`, and on damaged files."""

import pathlib
import re
import struct
import tarfile

import pytest

from ia64.binutils import PT_LOAD, PT_UNWIND, link, readelf_entries, segments, symbols, tool
from support import harness

KERNEL_SOURCE = pathlib.Path("/usr/src/linux-source-6.1.tar.xz")
FORMATS = {*(f"R{n}" for n in range(1, 4)), *(f"P{n}" for n in range(1, 11)),
           *(f"{kind}{n}" for kind in "BX" for n in range(1, 5))}


def compare_with_readelf(path):
    """Returns all the records."""
    def as_readelf_has_it(record):
        """It drops the high bits of this one number."""
        return re.sub(r"(?<=treg=.)\d+", lambda number: str(int(number[0]) % 32), record)
    document = harness.backstair_json("tables", path)
    assert document["arch"] == "ia64"
    ours = [(int(each["start"], 16), int(each["end"], 16),
             [as_readelf_has_it(record) for record in each["records"]])
            for each in document["functions"]]
    assert ours == [(start, end, [as_readelf_has_it(record) for record in records])
                    for start, end, records in readelf_entries(path) if start < end]
    for each in document["functions"]:
        assert [each["start"], *(row["end"] for row in each["rows"])] == [
            *(row["start"] for row in each["rows"]), each["end"]]
    return [record for _, _, records in ours for record in records]


@pytest.mark.parametrize("options", [[], ["-shared", "-Bsymbolic"]])
def test_every_kind_of_record(tmp_path, options):
    records = compare_with_readelf(link(tmp_path / "records", '.include "records.s"\n', *options))
    assert {record.partition(":")[0] for record in records} == FORMATS
    assert len({re.match(r"\w+:(\w+)", record)[1] for record in records}) == 69


def test_a_row_and_its_text(tmp_path):
    program = link(tmp_path / "walk", '.include "walk.s"\n')
    at = symbols(program)
    text = harness.backstair("tables", program, "--at", at["spill_area"] + 0xa0).stdout
    assert "\n    P7:mem_stack_f(t=1,size=64)\n" in text
    assert text.split()[-7:] == ["cfa=sp+64", "ip=r32+0", "cfm=r33+0", "r4=[cfa-48]", "r7=[cfa-40]",
                                 "b2=[cfa-32]", "b5=[cfa-24]"]
    [leaf] = harness.backstair_json("tables", program, "--at", at["no_entry"] + 1)["functions"]
    assert leaf["table"] == "leaf" and leaf["rows"][0]["registers"]["ip"] == "b0+0"
    assert "0, 1 or 2" in harness.backstair("tables", program, "--at", at["no_entry"] + 6,
                                            status=1).stderr


def unpack_the_port(folder):
    """arch/ia64 comes early, so most of the archive is never read."""
    if not KERNEL_SOURCE.exists():
        harness.missing(KERNEL_SOURCE)
    with tarfile.open(KERNEL_SOURCE, "r|xz") as archive:
        for member in archive:
            name = member.name.partition("/arch/ia64/")[2]
            if name and member.isfile():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(archive.extractfile(member).read())
            elif not name and (folder / "Makefile").exists():
                return


def make_up_headers(port):
    """For those of the rest of the kernel. The offsets matter to no record's form."""
    made = port / "made"
    texts = [path.read_text(errors="replace") for path in port.rglob("*.[hS]")]
    for name in {name for text in texts for name in re.findall(r"include <(.*)>", text)}:
        (made / name).parent.mkdir(parents=True, exist_ok=True)
        (made / name).touch()
    offsets = set(re.findall(r"DEFINE\((\w+)", (port / "kernel/asm-offsets.c").read_text()))
    (made / "linux/pgtable.h").write_text("#include <asm/pgtable.h>\n")
    (made / "all.h").write_text("".join(f"#define {name} 16\n" for name in offsets) + "".join(
        f"#define {macro}\n" for macro in (
            "EXPORT_SYMBOL(name)", "EXPORT_SYMBOL_GPL(name)", "EXPORT_DATA_SYMBOL(name)",
            "__ASSEMBLY__", "__KERNEL__", "CONFIG_IA64_PAGE_SIZE_16KB", "CONFIG_IA64_GRANULE_16MB",
            "CONFIG_IA64_L1_CACHE_SHIFT 7", "CONFIG_PGTABLE_LEVELS 3", "__NR_syscalls 400",
            "__NR_rt_sigreturn 1181", "EINVAL 22", "ENOSYS 38", "EFAULT 14")))
    return [f"-I{port}/include", f"-I{port}/include/uapi", f"-I{port}/made", "-include", "all.h"]


@pytest.mark.slow
@pytest.mark.unsanitized
def test_the_kernels_own_assembly(tmp_path):
    unpack_the_port(tmp_path)
    options = make_up_headers(tmp_path)
    counts = {}
    for source in sorted(tmp_path.glob("[kl]*/*.S")):
        text = harness.run(harness.tool("cpp"), "-nostdinc", "-undef", "-x", "assembler-with-cpp",
                           *options, source, status=None).stdout
        if tool("as", "-xnone", "-o", tmp_path / "one.o", input=text, status=None).returncode:
            continue
        tool("ld", "--unresolved-symbols=ignore-all", "--noinhibit-exec", "-o", tmp_path / "one",
             tmp_path / "one.o", status=None)
        if (tmp_path / "one").exists() and segments(tmp_path / "one", PT_UNWIND):
            counts[source.name] = len(compare_with_readelf(tmp_path / "one"))
    assert {"entry.S", "ivt.S", "gate.S", "memcpy.S"} <= set(counts)
    assert len(counts) >= 20 and sum(counts.values()) > 800


def with_records(folder, records, version=1, length=None):
    """A program whose first function has these records. Its second one is sound."""
    program = link(folder / "damaged", '.include "macros.s"\n' + "".join(
        f"function {name}\n.prologue\n" + ".spillsp r4, 16\nnop 0\n" * 200 + ".endp\n"
        for name in ("_start", "sound")))
    [(_, table)] = segments(program, PT_UNWIND)
    records += bytes(-len(records) % 8)
    data, info = bytearray(program.read_bytes()), struct.unpack_from("<3Q", table)[2]
    assert segments(program, PT_LOAD)[0][1] == data[:len(segments(program, PT_LOAD)[0][1])]
    data[info:info + 8 + len(records)] = struct.pack(
        "<IxxH", length or len(records) // 8, version) + records
    program.write_bytes(data)
    return program


def test_empty_masks(tmp_path):
    assert "P6:gr_mem(grmask=[])" in compare_with_readelf(with_records(tmp_path, b"\3\xc0\xd0"))


DAMAGE = [({"records": b"\0\0\0\0\0\0\3\xe0"}, "record is cut short"),
          ({"records": b"\0\0\0\0\0\0\x1f\xb8"}, "record is cut short"),
          ({"records": b"\3", "version": 2}, "unknown version"),
          ({"records": b"\3", "length": 8000}, "information is cut short"),
          ({"records": b"\3", "length": 9000}, "over 64 KiB"),
          ({"records": b"\x23\x81\xa2"}, "a state that was never labelled"),
          ({"records": b"\3\xfd"}, "reserved code"),
          ({"records": b"\xe4\0"}, "in no region"),
          ({"records": b"\0" * 65 + b"\x23"}, "over 64 states"),
          ({"records": b"\0\xf9\x08\0\0\x23"}, "scratch register"),
          ({"records": b"\0\xff\1\1\x23"}, "another system"),
          ({"records": b"\0\xe0\0\xff\xff\xff\xff\x7f\x23"}, "over 2 GiB")]


@pytest.mark.parametrize("damage, reason", DAMAGE)
def test_damage_spoils_one_entry(tmp_path, damage, reason):
    program = with_records(tmp_path, **damage)
    done = harness.backstair("tables", program, status=1)
    assert reason in done.stderr and len(done.stderr.splitlines()) == 1
    assert f"{symbols(program)['sound']:#x}-" in done.stdout


def test_hp_ux_is_refused_by_name(tmp_path):
    tool("as", "-mbe", "-o", tmp_path / "big", input="nop 0\n")
    data = bytearray((tmp_path / "big").read_bytes())
    data[7] = 1  # ELFOSABI_HPUX
    (tmp_path / "big").write_bytes(data)
    for command in ("tables", "stack"):
        assert "big-endian ELF files are not supported (HP-UX on Itanium)" in harness.backstair(
            command, tmp_path / "big", status=1).stderr


def test_a_file_without_a_table_or_cut_short(tmp_path):
    bare = link(tmp_path / "bare", ".global _start\n_start: nop 0\n")
    assert "holds no .IA_64.unwind" in harness.backstair("tables", bare, status=1).stderr
    program = link(tmp_path / "walk", '.include "walk.s"\n')
    program.write_bytes(program.read_bytes()[:1000])
    assert "lacks the segment" in harness.backstair("tables", program, status=1).stderr
