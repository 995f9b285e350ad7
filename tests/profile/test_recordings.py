"""perf.data files, with perf script as the judge."""

import collections
import gzip
import os
import re
import struct
import subprocess

import pytest

from support import perf, recordings
from support.harness import backstair, built, run, tool
from support.profiles import START, Profile, need_events, profile
from support.recordings import Recording, words

once = pytest.mark.unsanitized  # another test runs the same code of the command
DWARF = ["--call-graph", "dwarf"]


def record(folder, options, *command, env=None, release=None, to_pipe=False):
    need_events()
    if options:
        perf.need_call_graphs(folder, *(["-g"] if "-g" in options else DWARF))
    path = folder / "perf.data"
    with open(path if to_pipe else os.devnull, "wb") as output:
        subprocess.run(
            [*(release or [tool("perf")]), "record", "-q", "-e", "cpu-clock:u", "-F", "1000",
             "--no-buildid-cache", "--no-bpf-event", "-o", "-" if to_pipe else path, *options, "--",
             *map(str, command)], check=True, stdin=subprocess.DEVNULL, stdout=output, timeout=120,
            env={**os.environ, "HOME": folder, "JITDUMPDIR": folder, **(env or {})})
    return path


def from_pipe(path):
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat:
        return profile("-", "--no-lines", stdin=cat.stdout)


def assert_as_perf(found, folder, release=None):
    """In the program's own code: perf names libc's by other aliases, and stops in the vDSO."""
    def own(frames):
        return tuple(name for name in frames if name in ("descend", "in_native", "native_spin"))

    theirs = collections.Counter(own(name for name, _ in reversed(frames))
                                 for _, frames in perf.samples(folder, release))
    ours = collections.Counter()
    for stack, count in found.stacks.items():
        ours[own(stack.split(";"))] += count
    assert ours.total() == theirs.total() and found.matching("native_spin") > 30
    assert all("native_spin" not in stack for stack in (ours - theirs) + (theirs - ours))


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    return record(tmp_path_factory.mktemp("deep"), ["--call-graph", "dwarf,45000"],
                  built("profiled"), "deep", 60)


def test_a_file_has_the_frames_that_perf_finds(deep):
    found = profile(deep, "--no-lines")
    assert_as_perf(found, deep.parent)
    assert found.matching(f"^{START};.*native_spin") == found.matching("native_spin")
    assert "warning" not in found.errors
    assert from_pipe(deep).matching(";main;.*native_spin") == found.matching("native_spin")


@pytest.mark.parametrize("options, to_pipe", [
    pytest.param([], True, marks=once), (["-z"], False), pytest.param(["-z"], True, marks=once),
    pytest.param(["-e", "page-faults:u"], False, marks=once)])
def test_other_forms(options, to_pipe, tmp_path, perf_release):
    path = record(tmp_path, [*DWARF, *options], built("profiled"), "nap", 60, to_pipe=to_pipe,
                  release=perf_release)
    found = from_pipe(path) if to_pipe else profile(path, "--no-lines")
    assert found.matching(f"^{START};work_and_nap;in_native;native_spin$") > 30
    assert ("only the first event" in found.errors) == ("-e" in options)
    if not options:
        assert_as_perf(found, tmp_path, perf_release)


@once
def test_a_copy_that_is_too_short_is_cut(tmp_path):
    found = profile(record(tmp_path, DWARF, built("profiled"), "deep", 60), "--no-lines")
    assert found.matching("native_spin") == found.matching(r"^\[incomplete\];descend.*native_spin")
    assert found.shares["cut"] > 80 and "8192 bytes ends; record with" in found.errors


def compile_chain(folder, *flags):
    (folder / "chain.c").write_text("""volatile long n;
        __attribute__((noinline)) void leaf(void) { while (++n % 50000000) {} }
        __attribute__((noinline)) void middle(void) { leaf(); n++; }
        int main(void) { middle(); return 0; }""")
    run(tool("gcc"), *flags, folder / "chain.c", "-o", folder / "chain")
    return folder / "chain"


@once
def test_a_chain_is_a_guess_where_the_tables_do_not_bear_it_out(tmp_path):
    kept = profile(record(tmp_path, ["-g"], compile_chain(tmp_path, "-O0")))
    assert kept.share(r"^\[incomplete\];__libc_start_call_main;main;middle;leaf$") > 80
    assert "--call-graph dwarf" in kept.errors
    program = compile_chain(tmp_path, "-O1", "-fno-omit-frame-pointer", "-momit-leaf-frame-pointer")
    skipping = profile(record(tmp_path, ["-g"], program))
    assert skipping.share(r"^\[incomplete\];\[guessed\];.*main;leaf$") > 80


@once
@pytest.mark.parametrize("options, flags", [([], []), (["-B"], []), (["--buildid-mmap"], []),
                                            ([], ["-Wl,--build-id=none"])])
def test_a_program_that_was_rebuilt_gives_no_names(options, flags, tmp_path):
    path = record(tmp_path, [*DWARF, *options], compile_chain(tmp_path, "-O1", *flags))
    assert profile(path, "--no-lines").share(f"^{START};middle;leaf$") > 80
    compile_chain(tmp_path, "-O1", "-Dleaf=fake", "-Dlong=int", *flags)
    found = profile(path, "--no-lines")
    assert found.share(r"^\[incomplete\];\[chain") > 80 and "no file for" in found.errors


@once
@pytest.mark.parametrize("linker", ["lld-19", "mold"])
def test_other_linkers(linker, tmp_path):
    os.symlink(tool(f"ld.{linker}"), tmp_path / "ld")
    path = record(tmp_path, DWARF, compile_chain(tmp_path, "-O1", "-no-pie", f"-B{tmp_path}"))
    assert profile(path, "--no-lines").share(f"^{START};middle;leaf$") > 80


def test_replaced_jit_code_without_perf_inject(tmp_path):
    command = (built("swapping"), "region", 2, 15)
    dumping = {"BACKSTAIR_JITDUMP": "1"}
    found = profile(record(tmp_path, [*DWARF, "-k", "mono"], *command, env=dumping))
    for name in "alpha", "beta":
        assert found.matching(rf";{name}_") == found.matching(
            rf"^{START};call_{name};{name}_\[j\]$") > 15
    by_another_clock = profile(record(tmp_path, DWARF, *command, env=dumping))
    assert by_another_clock.matching(r"_\[j\]") == by_another_clock.matching(r"\[changed\]") > 30
    assert "-k mono" in by_another_clock.errors
    assert "BACKSTAIR_JITDUMP" in profile(record(tmp_path, DWARF, *command)).errors


def test_a_cut_or_growing_recording_gives_what_it_has(deep, tmp_path):
    whole, data = profile(deep, "--no-lines"), deep.read_bytes()
    start, size = struct.unpack_from("<QQ", data, 40)
    growing = data[:48] + bytes(8) + data[56:start + size]
    for content, least in (data[:len(data) // 2], whole.count // 3), (growing, whole.count):
        (tmp_path / "cut.data").write_bytes(content)
        found = profile(tmp_path / "cut.data", "--no-lines")
        assert "cut short, or perf is still writing" in found.errors
        assert found.count >= least and all("[vdso]" in s for s in found.stacks - whole.stacks)


@pytest.mark.parametrize("packer", ["gzip", pytest.param("zstd", marks=once)])
def test_a_file_that_was_compressed_afterwards_gives_the_same(packer, deep, tmp_path):
    whole, path = profile(deep, "--no-lines"), tmp_path / "packed"
    packed = subprocess.check_output([tool(packer), "-1c", deep])
    path.write_bytes(packed)
    found = profile(path, "--no-lines")
    assert (found.folded, found.errors) == (whole.folded, whole.errors)
    path.write_bytes(packed[:len(packed) * 3 // 4])
    found = profile(path, "--no-lines")
    assert "cut short" in found.errors and 0 < found.count < whole.count


@pytest.mark.parametrize("content, message", [
    (b"", "it is empty"), (b"PERFILE2" + words(104), "header is cut short"),
    (b"2ELIFREP" + bytes(200), "big-endian"), (gzip.compress(b"text", mtime=0), "not a recording"),
    (b"PERFILE2" + words(16, 0), "damaged record")])
def test_what_is_no_recording(content, message, tmp_path):
    (tmp_path / "bad").write_bytes(content)
    (tmp_path / "old.svg").write_text("kept")
    done = backstair("profile", tmp_path / "bad", "-o", tmp_path / "old.svg", status=1)
    assert message in done.stderr and (tmp_path / "old.svg").read_text() == "kept"


@once
def test_one_without_stacks_says_how_to_record(tmp_path):
    done = backstair("profile", record(tmp_path, [], "true"), status=1)
    assert "perf record --call-graph dwarf" in done.stderr


def tiny_library(folder, name, compiler="gcc", code=".cfi_startproc; nop; nop; .cfi_endproc"):
    """`name` is its first function, and "root" an outermost one. Gives its mapping's last three
    fields, and the two functions' places in that."""
    link = "x30" if compiler != "gcc" else "rip"
    run(tool(compiler), "-shared", "-nostdlib", "-Wl,--build-id", "-xassembler", "-", "-o",
        folder / name, input=f".type {name},%function; {name}: {code}; .size {name},.-{name};"
        f".type root,%function; root: .cfi_startproc; .cfi_undefined {link}; nop; nop; nop; nop;"
        ".cfi_endproc; .size root,.-root\n")
    listing = run(tool("readelf"), "-nsW", folder / name).stdout
    places = [int(re.search(rf"(\w+) +\d+ FUNC .* {symbol}\n", listing)[1], 16)
              for symbol in (name, "root")]
    page = places[0] & ~0xfff
    build_id = bytes.fromhex(re.search(r"Build ID: (\w+)", listing)[1])
    return (page, folder / name, build_id), places[0] - page, places[1] - page + 4


def read(recording, folder):
    (folder / "made.data").write_bytes(recording.as_file())
    found = profile(folder / "made.data")
    (folder / "made.data").write_bytes(recording.as_pipe())
    assert from_pipe(folder / "made.data").stacks == found.stacks
    return found


def test_each_sample_meets_the_mappings_of_its_time(tmp_path):
    (first, pc, root), (second, _, _) = (tiny_library(tmp_path, name) for name in ("one", "two"))
    at, r = 0x7000000, Recording()
    stack = words(at + root)
    for time, pid in (15, 1), (35, 1), (36, 2), (55, 2), (75, 2):  # one CPU's buffer
        r.sample(time, pid, at + pc, stack)
    r.end_round()
    r.map(10, 1, at, 4096, *first)  # another's
    r.fork(20, 2, 1)
    r.map(30, 1, at, 4096, *second)
    r.execute(50, 2, "other")
    r.fork(60, 2, 1, recordings.EXIT)
    r.fork(70, 2, 1)
    r.add(recordings.LOST, 80, 1, words(1, 5))
    r.end_round()
    found = read(r, tmp_path)
    assert found.stacks == {"root;one": 2, "root;two": 2, "[incomplete];[unknown]": 1}
    assert found.shares == {"whole": 40, "guessed": 0, "cut": 10, "lost": 50}


@once  # ASan has a handler of its own
def test_a_file_that_is_truncated_meanwhile_costs_only_its_samples(tmp_path):
    (mapping, pc, root), (kept, _, _) = (tiny_library(tmp_path, name) for name in ("one", "two"))
    at, r = 0x7000000, Recording()
    r.map(1, 1, at, 4096, *mapping)
    r.map(1, 2, at, 4096, *kept)
    r.sample(2, 1, at + pc, words(at + root))
    for time in range(3, 103):  # more than a pipe and the reader's buffer hold
        r.sample(time, 2, at + pc, words(at + root) + bytes(20000))
        r.end_round()
    with subprocess.Popen([built("backstair"), "profile", "-"], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE) as reader:
        reader.stdin.write(r.as_pipe())
        reader.stdin.flush()
        os.truncate(tmp_path / "one", 0)
        r.sample(200, 1, at + pc + 1, words(at + root))
        found = Profile(*(text.decode() for text in reader.communicate(r.records[-1], 120)))
    assert found.stacks["root;two"] == 100 and found.matching("incomplete") == 1
    assert "truncated while it was being read" in found.errors


def test_a_perf_map_whose_last_line_has_no_end(tmp_path):
    r = Recording()
    r.map(1, 1, 0x7000000, 4096, 0, "//anon")
    r.sample(2, 1, 0x7000004, words(0))
    r.sample(3, 1, 0x7000044, words(0))
    (tmp_path / "made.data").write_bytes(r.as_file())
    (tmp_path / "perf-1.map").write_bytes(b"7000000 20 first\r\n7000040 20 last")
    found = profile(tmp_path / "made.data", "--search", tmp_path)
    assert found.stacks == {"[incomplete];first_[j]": 1, "[incomplete];last_[j]": 1}
    assert "may be cut short" in found.errors


def test_a_recording_of_aarch64(tmp_path):
    mapping, pc, root = tiny_library(
        tmp_path, "leaf", "aarch64-linux-gnu-gcc",
        ".cfi_startproc; stp x29, x30, [sp, -32]!; .cfi_def_cfa_offset 32; .cfi_offset 29, -32;"
        ".cfi_offset 30, -24; mov x29, sp; nop; .cfi_endproc")
    at, r = 0x7000000, Recording("aarch64")
    r.map(1, 1, at, 4096, *mapping)
    r.sample(2, 1, at + pc + 8, words(0, at + root, 0, 0))
    r.sample(3, 1, at + pc + 8, chain=(recordings.USER, at + pc + 8, at + root))
    r.sample(4, 1, at + pc + 8, words(0, at + root))
    assert read(r, tmp_path).stacks == {"root;leaf": 2, "[incomplete];leaf": 1}


@once
def test_memory_does_not_grow_with_the_samples(tmp_path):
    mapping, pc, root = tiny_library(tmp_path, "one")
    at, r = 0x7000000, Recording()
    r.map(0, 1, at, 4096, *mapping)
    head, peaks = r.as_pipe(), []
    for rounds in 20, 200:
        with open(tmp_path / "long.data", "wb") as file:
            file.write(head)
            for time in range(1, rounds + 1):
                r.records.clear()
                r.sample(time, 1, at + pc, words(at + root) + bytes(200))
                r.end_round()
                file.write(r.records[0] * 1000 + r.records[1])
        done = run(tool("time"), "-o", tmp_path / "peak", "-f", "%M", built("backstair"), "profile",
                   tmp_path / "long.data")
        assert Profile(done.stdout, done.stderr).stacks == {"root;one": rounds * 1000}
        peaks.append(int((tmp_path / "peak").read_text()))
    assert peaks[1] < peaks[0] + 4096
