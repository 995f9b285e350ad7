"""Names, lines and inlined calls, wherever the debug information is kept."""

import contextlib
import functools
import http.server
import json
import lzma
import os
import random
import re
import shutil
import struct
import subprocess
import threading

import pytest
from support import harness
from support.harness import run, tool
from symbol.stacks import (NEST, NEST_FRAMES, PROGRAMS, blocked, compile_program, marks,
                           own_frames, stack_of, summary)

UNNAMED = [(None, None, False)] * 3
WITHOUT_LINES = [("wait_here", None, False), ("holder", None, False), ("main", None, False)]
# Without clones, symbol tables have the plain names.
PLAIN = ("-O2", "-g", "-fno-ipa-cp", "-fno-ipa-sra")


def nest_frames(program, *options, env=None):
    trace = stack_of(program, options=options, env=env)
    assert trace["threads"][0]["stop"] == "end_of_stack"
    return summary(own_frames(trace)), "\n".join(trace["warnings"])


def split(program, *options):
    debug = program.with_suffix(".debug")
    run(tool("objcopy"), "--only-keep-debug", *options, program, debug)
    run(tool("strip"), program)
    return debug


def build_id_of(program):
    return re.search(r"Build ID: (\w+)", run(tool("readelf"), "-n", program).stdout)[1]


def by_build_id(program, folder):
    digits = build_id_of(program)
    (folder / ".build-id" / digits[:2]).mkdir(parents=True)
    return folder / ".build-id" / digits[:2] / f"{digits[2:]}.debug"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return compile_program(NEST, tmp_path_factory.mktemp("nest") / "nest", *PLAIN)


@pytest.fixture
def nest(original, tmp_path):
    return tmp_path / os.path.basename(shutil.copy(original, tmp_path))


@pytest.mark.parametrize("compiler, flags", [
    ("gcc", "-O2 -gdwarf-5"), ("gcc", "-O0 -gdwarf-4 -no-pie"), ("gcc", "-O2 -g -flto"),
    ("gcc", "-O2 -g -gz=zlib"), ("gcc", "-O2 -g -gz=zlib-gnu"),
    ("gcc", "-O2 -g -Wl,--compress-debug-sections=zstd"),
    ("gcc", "-O2 -gdwarf-5 -gsplit-dwarf"), ("gcc", "-O2 -gdwarf-4 -gsplit-dwarf"),
    ("clang-19", "-O2 -g -ffunction-sections"), ("clang-19", "-O2 -g -gsplit-dwarf")])
def test_each_form_of_dwarf_gives_the_exact_frames(tmp_path, compiler, flags):
    program = compile_program(NEST, tmp_path / "nest", *flags.split(), compiler=compiler)
    assert nest_frames(program) == (NEST_FRAMES, "")


@pytest.mark.slow
def test_gdb_agrees_on_every_frame_of_a_core(nest, tmp_path):
    with blocked(nest) as process:
        core = harness.gcore(process.pid, tmp_path)
    script = ("python\nf = gdb.newest_frame()\nwhile f:\n"
              "  if f.type() != gdb.TAILCALL_FRAME:\n"
              "    print('@', hex(f.pc()), f.type() == gdb.INLINE_FRAME, f.find_sal().line)\n"
              "  f = f.older()\nend\n")
    (tmp_path / "script").write_text("set backtrace past-main on\n" + script)
    output = run(tool("gdb"), "-nx", "-batch", nest, core, "-x", tmp_path / "script").stdout
    frames = harness.backstair_json("stack", core)["threads"][0]["frames"]
    theirs = [line.split()[1:] for line in output.splitlines() if line.startswith("@")]
    assert [[f["pc"], str(f["inlined"])] for f in frames] == [words[:2] for words in theirs]
    assert [int(words[2]) for f, words in zip(frames, theirs)
            if f.get("file") == str(NEST)] == [line for _, line, _ in NEST_FRAMES]


def test_llvm_symbolizer_agrees_on_the_c_library(nest):
    """gdb is no judge here: it drops some rows of a line table that lead into another file."""
    frames = stack_of(nest)["threads"][0]["frames"]
    libc = next(frame for frame in frames if "libc.so" in frame.get("module", ""))
    if "line" not in libc:
        harness.missing("the C library's debug file")
    start = int(libc["module_offset"], 16)
    listing = run(tool("objdump"), "-d", "--no-show-raw-insn", f"--start-address={start - 0x20000}",
                  f"--stop-address={start}", libc["module"]).stdout
    addresses = [int(at, 16) for at in re.findall(r"(?m)^ *(\w+):[^\t]*\tcall", listing)]
    ours = symbolize(libc["module"], 0, addresses)
    theirs = llvm_symbolize(libc["module"], addresses)
    assert len(addresses) > 100 and max(map(len, theirs)) > 2
    assert [[line for _, line in at] for at in ours] == [[line for _, line in at] for at in theirs]


def test_names_alone(nest):
    assert nest_frames(nest, "--no-lines") == (WITHOUT_LINES, "")


def test_build_id_in_a_search_folder_and_under_a_sysroot(nest, tmp_path):
    debug = split(nest, "--compress-debug-sections")
    folder = tmp_path / "root/usr/lib/debug"
    debug.rename(by_build_id(nest, folder))
    assert nest_frames(nest) == (UNNAMED, "")
    assert nest_frames(nest, "--search", folder) == (NEST_FRAMES, "")
    assert nest_frames(nest, "--search", folder, "--no-lines") == (WITHOUT_LINES, "")
    assert nest_frames(nest, "--sysroot", tmp_path / "root") == (NEST_FRAMES, "")


@pytest.mark.parametrize("build_id, reason", [("sha1", "build ID"), ("none", "checksum")])
def test_debuglink_is_checked(tmp_path, build_id, reason):
    nest = compile_program(NEST, tmp_path / "nest", *PLAIN, f"-Wl,--build-id={build_id}")
    debug = split(nest)
    run(tool("objcopy"), f"--add-gnu-debuglink={debug}", nest)
    assert nest_frames(nest) == (NEST_FRAMES, "")
    (tmp_path / ".debug").mkdir()
    debug = debug.rename(tmp_path / ".debug" / debug.name)
    assert nest_frames(nest) == (NEST_FRAMES, "")

    compile_program(NEST, debug, "-O0", "-g", f"-Wl,--build-id={build_id}")
    frames, warnings = nest_frames(nest)
    assert frames == UNNAMED
    assert f"{debug} is not the debug file of {nest} (its {reason} differs)" in warnings
    debug.unlink()
    os.mkfifo(debug)
    assert nest_frames(nest) == (UNNAMED, "")


def test_dwz(nest, tmp_path):
    twin = compile_program(NEST, tmp_path / "twin", *PLAIN, "-O1")
    run(tool("dwz"), "-m", "shared", "-r", nest, twin, cwd=tmp_path)
    assert nest_frames(nest) == (NEST_FRAMES, "")
    (tmp_path / "shared").unlink()
    os.mkfifo(tmp_path / "shared")
    frames, warnings = nest_frames(nest)
    assert frames == [(None if inlined else name, line, inlined)
                      for name, line, inlined in NEST_FRAMES]
    assert "shared, which is missing" in warnings


def test_a_fifo_in_place_of_split_dwarf_is_not_opened(tmp_path):
    nest = compile_program(NEST, tmp_path / "nest", *PLAIN, "-gsplit-dwarf")
    [dwo] = tmp_path.glob("*.dwo")
    dwo.unlink()
    os.mkfifo(dwo)
    frames, warnings = nest_frames(nest)
    assert [name for name, _, _ in frames] == ["wait_here", "holder", "main"]
    assert f"{dwo.name}, which is missing" in warnings


def test_minidebuginfo(nest, tmp_path):
    symbols = split(nest)
    run(tool("strip"), "--strip-debug", symbols)
    (tmp_path / "packed").write_bytes(lzma.compress(symbols.read_bytes()))
    run(tool("objcopy"), f"--add-section=.gnu_debugdata={tmp_path / 'packed'}", nest)
    assert nest_frames(nest) == (WITHOUT_LINES, "")


def test_zlib_serves_where_libdeflate_does_not(tmp_path):
    nest = compile_program(NEST, tmp_path / "nest", "-O2", "-g", "-gz=zlib")
    run(tool("gcc"), "-shared", "-xc", os.devnull, "-o", tmp_path / "libdeflate.so.0")
    assert nest_frames(nest, env={"LD_LIBRARY_PATH": str(tmp_path)}) == (NEST_FRAMES, "")


def test_damaged_compression_is_reported(tmp_path):
    nest = compile_program(NEST, tmp_path / "nest", *PLAIN, "-gz=zlib")
    offset = re.search(r"\.debug_info +\w+ +\w+ (\w+)", run(tool("readelf"), "-SW", nest).stdout)[1]
    with nest.open("r+b") as file:
        file.seek(int(offset, 16) + 40)
        file.write(bytes(16))
    assert nest_frames(nest) == (
        WITHOUT_LINES, f"{nest}: cannot use .debug_info: its compressed data is damaged")


@contextlib.contextmanager
def serving(folder, before_reply=lambda: None):
    """A server on loopback alone, which elfutils' own cannot be. The protocol is plain files."""
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            before_reply()
            super().do_GET()

        def log_message(self, *_):
            requests.append(self.path)

    handler = functools.partial(Handler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


@pytest.mark.unsanitized(reason="the HTTP client's libraries keep memory until the exit")
def test_debuginfod_is_asked_only_when_it_is_set_up(nest, tmp_path):
    served = tmp_path / "served"
    digits = build_id_of(nest)
    (served / "buildid" / digits).mkdir(parents=True)
    split(nest).rename(served / "buildid" / digits / "debuginfo")
    with serving(served) as (url, requests):
        env = {"DEBUGINFOD_CACHE_PATH": tmp_path / "cache", "no_proxy": "127.0.0.1"}
        assert nest_frames(nest, env=env) == (UNNAMED, "")
        assert not requests
        assert nest_frames(nest, env={**env, "DEBUGINFOD_URLS": url}) == (NEST_FRAMES, "")
        assert f"/buildid/{digits}/debuginfo" in requests


@pytest.mark.unsanitized(reason="the HTTP client's libraries keep memory until the exit")
def test_a_slow_download_is_announced(nest, tmp_path):
    split(nest)
    announced = threading.Event()
    with serving(tmp_path, lambda: announced.wait(60)) as (url, _), blocked(nest) as process:
        env = {"DEBUGINFOD_CACHE_PATH": tmp_path / "cache", "DEBUGINFOD_URLS": url,
               "no_proxy": "127.0.0.1"}
        with harness.running(harness.built("backstair"), "stack", process.pid, env=env,
                             ready="backstair: downloading the debug file of ",
                             stderr=subprocess.STDOUT) as command:
            announced.set()
            assert command.communicate(timeout=60)[0].startswith(b"Thread ")
            assert command.returncode == 0 and command.lines[-1].endswith(str(nest))


def test_cxx_and_rust_names_are_demangled(tmp_path):
    source = PROGRAMS / "names.cpp"
    program = compile_program(source, tmp_path / "names", "-O0", "-g", compiler="g++")
    frames = summary(own_frames(stack_of(program)))
    lines = marks(source)
    assert [name for name, _, _ in frames[:2]] == ["demo::work", "demo::worker::run"]
    assert frames[2:] == [("engine::Box<int>::open(int) const", lines["open"], True),
                          ("engine::run(char const*)::Local::call()", lines["call"], False),
                          ("engine::run(char const*)", lines["run"], False),
                          ("main", lines["main"], False)]
    mangled = own_frames(stack_of(program, options=["--no-demangle"]))
    assert mangled[-2]["function"] == "_ZN6engine3runEPKc"


def symbolize(file, base, addresses):
    done = run(harness.built("symbolize_file"), file, base,
               input="".join(f"{address:#x}\n" for address in addresses))
    return [list(zip(fields[:-1:2], map(int, fields[1::2])))
            for fields in (line.split("\t") for line in done.stdout.split("\n")[:-1])]


def llvm_symbolize(file, addresses):
    done = run(tool("llvm-symbolizer-19"), "--output-style=JSON", f"--obj={file}",
               input="".join(f"{address:#x}\n" for address in addresses))
    return [[(frame["FunctionName"], frame["Line"]) for frame in json.loads(line)["Symbol"]]
            for line in done.stdout.splitlines()]


def holder_addresses(file):
    listing = run(tool("llvm-objdump-19"), "--disassemble-symbols=holder", file).stdout
    instructions = re.findall(r"(?m)^ *(\w+):[^\t]*\t(\w+)", listing)
    return [int(digits, 16) for digits, name in instructions if not name.startswith("nop")]


def test_mingw_dwarf_in_a_pe_image(tmp_path):
    image = compile_program(NEST, tmp_path / "nest.exe", *PLAIN, "-Wl,--image-base=0x140000000",
                            compiler="x86_64-w64-mingw32-gcc")
    addresses = holder_addresses(image)
    expected = llvm_symbolize(image, addresses)
    assert max(map(len, expected)) == 3
    assert symbolize(image, "0x150000000", [a + 0x10000000 for a in addresses]) == expected


def place_text(file, address):
    """Sets the address of each section of code, as a JIT or a kernel's loader does."""
    image = bytearray(file.read_bytes())
    [table], [count] = struct.unpack_from("<Q", image, 0x28), struct.unpack_from("<H", image, 0x3c)
    for header in range(table, table + 64 * count, 64):
        if image[header + 8] & 4:
            struct.pack_into("<Q", image, header + 16, address)
    return image


@pytest.mark.parametrize("target, flags", [("x86_64", "-gdwarf-4"), ("x86_64", "-gz=zlib"),
                                           ("aarch64", "-gdwarf-5")])
def test_a_relocatable_object(tmp_path, target, flags):
    (tmp_path / "stdio.h").write_text("typedef unsigned long size_t; extern void *stdin, *stdout;"
                                      "int puts(), fflush(); size_t fread();")
    unit = compile_program(NEST, tmp_path / "nest.o", "-c", "-w", "-O2", "-g", flags, "-I.",
                           f"--target={target}-linux-gnu", compiler="clang-19")
    addresses = holder_addresses(unit)
    expected = llvm_symbolize(unit, addresses)
    assert max(map(len, expected)) == 3
    unit.write_bytes(place_text(unit, 0xffffffffc0001000))
    assert symbolize(unit, "object", [a + 0xffffffffc0001000 for a in addresses]) == expected


def test_damaged_objects_give_an_answer_for_every_address(tmp_path):
    unit = compile_program(NEST, tmp_path / "nest.o", "-c", *PLAIN, "-fno-reorder-functions")
    addresses = [address + 0x1000 for address in holder_addresses(unit)]
    whole, chance = place_text(unit, 0x1000), random.Random(7)
    for _ in range(60):
        image = bytearray(whole)
        for _ in range(8):
            image[chance.randrange(len(image))] = chance.randrange(256)
        unit.write_bytes(image)
        done = run(harness.built("symbolize_file"), unit, "object",
                   input="".join(f"{address}\n" for address in addresses))
        assert done.stdout.count("\t\n") >= len(addresses)
