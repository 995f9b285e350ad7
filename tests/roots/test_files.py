"""`backstair stackmap` on files, processes and cores, judged by llvm-readobj and llvm-nm."""

import random
import re

import pytest

from support import harness

TRIPLES = ["x86_64-linux-gnu", "x86_64-pc-windows-msvc", "x86_64-apple-macosx13",
           "aarch64-linux-gnu", "arm64-apple-macosx13"]
REGISTERS = {
    "x86_64": dict(enumerate("rax rdx rcx rbx rsi rdi rbp rsp".split()
                             + [f"r{n}" for n in range(8, 16)] + ["rip"]
                             + [f"xmm{n}" for n in range(16)])),
    "aarch64": {**{n: f"x{n}" for n in range(31)}, 31: "sp",
                **{64 + n: f"v{n}" for n in range(32)}},
}
STACKMAP = "call void (i64, i32, ...) @llvm.experimental.stackmap"
PATCHPOINT = "void (i64, i32, ptr, i32, ...) @llvm.experimental.patchpoint.void"
DECLARATIONS = """
declare void @llvm.experimental.stackmap(i64, i32, ...)
declare void @llvm.experimental.patchpoint.void(i64, i32, ptr, i32, ...)
"""


def llvm(name, *arguments, release=19, **options):
    return harness.run(harness.tool(f"{name}-{release}"), *arguments, **options).stdout


def generate_function(name, linkage, rng):
    """Returns its IR and the IDs of its sites."""
    lines = [f"define {linkage} void @{name}(ptr %p, i64 %n) noinline {{", "%slot = alloca i64"]
    if rng.random() < 0.3:
        lines += ["%room = alloca i64, i64 %n", "store volatile ptr %room, ptr %p"]
    values = ["ptr %slot", "i32 -1", f"i64 {rng.getrandbits(63)}", f"i64 -{rng.getrandbits(40)}"]
    kinds = rng.choices(["i8", "i32", "i64", "i64", "double", "<2 x i64>"], k=rng.randrange(30))
    for index, kind in enumerate(kinds):
        lines.append(f"%v{index} = load volatile {kind}, ptr %p")
        values.append(f"{kind} %v{index}")
    ids = [rng.choice([7, rng.getrandbits(64)]) for _ in range(rng.randint(1, 4))]
    for id_ in ids:
        live = "".join(", " + v for v in rng.sample(values, rng.randrange(len(values)))
                       if not v.startswith("i8"))
        lines.append(rng.choice([
            f"{STACKMAP}(i64 {id_}, i32 8{live})",
            f"call {PATCHPOINT}(i64 {id_}, i32 16, ptr null, i32 0{live})",
            f"call anyregcc {PATCHPOINT}(i64 {id_}, i32 16, ptr null, i32 1, i64 %n{live})"]))
    lines += [f"store volatile {value}, ptr %p" for value in values[4::2]]
    return "\n".join(lines + ["ret void", "}"]), ids


def compile_module(folder, triple, seed, *options, release=19):
    """Returns the object, and the function and ID of each record."""
    rng = random.Random(seed)
    text, sites = DECLARATIONS, []
    for index, linkage in enumerate(["", "internal", "weak", "", "internal", ""]):
        name = f"f{seed}_{index}" + "_with_a_long_name" * (index % 2)
        function, ids = generate_function(name, linkage, rng)
        text += function + "\n"
        sites += [(name, str(id_)) for id_ in ids]
    path = folder / f"{seed}.o"
    llvm("llc", f"-mtriple={triple}", "-filetype=obj", "-relocation-model=pic", *options,
         "-o", path, input=text, release=release)
    return path, sites


def parse_location(text, size, names):
    if found := re.match(r"Constant (\d+)|ConstantIndex #\d+ \((\d+)\)", text):
        bits = 32 if found[1] else 64
        value = int(found[1] or found[2])
        return {"kind": "constant", "size": size, "value": str(value - (value >> bits - 1 << bits))}
    kind, number, offset = re.match(r"(\w+) \[?R#(\d+)(?: \+ (-?\d+))?", text).groups()
    location = {"kind": kind.lower(), "size": size, "register": names[int(number)]}
    return location if offset is None else {**location, "offset": int(offset)}


def readobj(path, triple):
    names = REGISTERS["x86_64" if triple.startswith("x86") else "aarch64"]
    head, *blocks = llvm("llvm-readobj", "--stackmap", path).split("Record ID: ")
    sizes = [int(size) for size, count in re.findall(r"stack size: (\d+), .* count: (\d+)", head)
             for _ in range(int(count))]
    records = []
    for block, size in zip(blocks, sizes, strict=True):
        id_, offset = re.match(r"(\d+), instruction offset: (\d+)", block).groups()
        records.append({
            "id": id_, "offset": int(offset), **({} if size == 2**64 - 1 else {"stack_size": size}),
            "locations": [parse_location(text, int(bytes_), names)
                          for text, bytes_ in re.findall(r"#\d+: (.*), size: (\d+)", block)],
            "live_outs": [{"register": names[int(number)], "size": int(bytes_)}
                          for number, bytes_ in re.findall(r"R#(\d+) \((\d+)-bytes", block)]})
    return records


def records_of(*arguments):
    return harness.backstair_json("stackmap", *arguments)["records"]


def without(records, *keys):
    return [{key: value for key, value in r.items() if key not in keys} for r in records]


@pytest.mark.parametrize("triple", TRIPLES)
def test_objects_decode_as_readobj_prints_them(triple, tmp_path):
    kinds = set()
    variants = [(19, "-O2"), (19, "-O0"), (22, "-function-sections"), (16, "-O2")]
    for seed, (release, option) in enumerate(variants):
        path, sites = compile_module(tmp_path, triple, seed, option, release=release)
        records = records_of(path)
        assert without(records, "function") == readobj(path, triple)
        assert [(r["function"], r["id"]) for r in records] == sites
        kinds |= {location["kind"] for r in records for location in r["locations"]}
    assert kinds == {"register", "direct", "indirect", "constant"}


MACHO = ["ld64.lld", "-dylib", "-platform_version", "macos", "13", "13"]
LINKS = {
    "exe": (TRIPLES[0], ["ld.lld", "-e", "f0_0"]),
    "pie": (TRIPLES[0], ["ld.lld", "-e", "f0_0", "-pie", "-z", "notext"]),
    "shared": (TRIPLES[0], ["ld.lld", "-shared", "-z", "notext"]),
    "relr": (TRIPLES[0], ["ld.lld", "-shared", "-z", "notext", "--pack-dyn-relocs=relr"]),
    "partial": (TRIPLES[0], ["ld.lld", "-r"]),
    "aarch64": (TRIPLES[3], ["ld.lld", "-shared", "-z", "notext"]),
    "dll": (TRIPLES[1], ["lld-link", "/dll", "/noentry", "/debug:symtab", "/force"]),
    "dylib": (TRIPLES[2], [*MACHO, "-arch", "x86_64", "-no_fixup_chains"]),
    "chained": (TRIPLES[4], [*MACHO, "-arch", "arm64", "-fixup_chains"]),
}


@pytest.mark.parametrize("kind", LINKS)
def test_linked_files_hold_tables_end_to_end(kind, tmp_path):
    triple, command = LINKS[kind]
    objects = [compile_module(tmp_path, triple, seed)[0] for seed in range(3)]
    linked = tmp_path / "linked"
    llvm(*command, *objects, *([f"/out:{linked}"] if kind == "dll" else ["-o", linked]))
    records = records_of(linked)
    assert without(records, "address") == [r for path in objects for r in records_of(path)]
    starts = {name: int(address, 16) for address, name in
              re.findall(r"^(\w+) \w (?:_|\.weak\.)?(f\w+)", llvm("llvm-nm", linked), re.MULTILINE)}
    for record in records:
        assert record.get("address") == (
            None if kind == "partial" else hex(starts[record["function"]] + record["offset"]))


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    path, _ = compile_module(folder, TRIPLES[0], 0)
    llvm("llvm-objcopy", f"--dump-section=.llvm_stackmaps={folder}/raw", path, folder / "unused")
    return path, folder / "raw"


def test_raw_section_text_and_id(sample):
    path, raw = sample
    records = records_of(path)
    assert records_of(raw, "--arch", "x86_64") == without(records, "function")
    sevens = [r for r in records if r["id"] == "7"]
    assert len(sevens) > 1 and records_of(path, "--id", 7) == sevens
    text = harness.backstair("stackmap", path, "--id", 7).stdout
    assert re.findall(r"^id 7  (\w+)\+(\d+)", text, re.MULTILINE) == [
        (r["function"], str(r["offset"])) for r in sevens]
    assert "has id 8" in harness.backstair("stackmap", path, "--id", 8).stdout
    harness.backstair("stackmap", raw, "--arch", "vax", status=2)


def test_bad_input_names_its_cause(sample, tmp_path):
    path, raw = sample
    data, bad = raw.read_bytes(), tmp_path / "bad"
    for content, words in [(data[:-1], "cut short.* at offset"), (b"\2" + data[1:], "version 2"),
                           (data + b"\4" + data[1:], f"version 4 at offset {len(data)}"),
                           (b"some text", "not an ELF"), (path.read_bytes()[:500], "ends before"),
                           (b"\xca\xfe\xba\xbe" + bytes(64), "universal")]:
        bad.write_bytes(content)
        done = harness.backstair("stackmap", bad, "--json", status=1)
        assert re.search(words, done.stderr) and not done.stdout
    done = harness.backstair("stackmap", harness.built("backstair"))
    assert "no stack map section" in done.stderr


@pytest.mark.parametrize("triple", TRIPLES[:3])
def test_damaged_objects_are_survived(triple, tmp_path):
    path, _ = compile_module(tmp_path, triple, 0)
    accepted = int(harness.run(harness.built("stackmap_mutate"), path, 3000).stdout)
    assert 0 < accepted < 3000


@pytest.mark.unsanitized(reason="takes a core")
def test_shared_library_from_inside_outside_and_a_core(tmp_path):
    """The program defines f0_0 too, so the loader binds the library's record to the wrong code."""
    path, _ = compile_module(tmp_path, TRIPLES[0], 0)
    library = tmp_path / "libsites.so"
    llvm("ld.lld", "-shared", "-z", "notext", "--eh-frame-hdr", "--build-id", path, "-o", library)
    linked = records_of(library)
    with harness.running(harness.built("stackmap_loader"), library) as process:
        base, *inside = (int(line, 16) for line in process.lines[:-1])
        assert inside == [base + int(r["address"], 16) for r in linked]
        for target in (process.pid, harness.gcore(process.pid, tmp_path)):
            records = records_of(target)
            assert without(records, "address") == without(linked, "address")
            assert [int(r["address"], 16) for r in records] == inside
