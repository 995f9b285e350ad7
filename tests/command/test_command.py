"""Options and output of `backstair stack` and `backstair regions`."""

import os
import pty
import re
import signal
import subprocess

import pytest
from support import harness
from support.harness import backstair, backstair_json
from symbol.stacks import NEST, PROGRAMS, blocked, compile_program, marks, own_frames, summary

ODD_NAME = 'odd\x1b[2J\\xff"'


@pytest.fixture(scope="module")
def threads_program(tmp_path_factory):
    return compile_program(PROGRAMS / "threads.c", tmp_path_factory.mktemp("t") / "threads", "-g")


@pytest.fixture
def threads(threads_program):
    with blocked(threads_program) as process:
        yield process.pid


@pytest.fixture(scope="module")
def nest_program(tmp_path_factory):
    return compile_program(NEST, tmp_path_factory.mktemp("n") / "nest", "-O2", "-g")


@pytest.fixture
def nest(nest_program):
    with blocked(nest_program) as process:
        yield process.pid


@pytest.mark.parametrize("arguments, message", [
    (["stak"], 'there is no command "stak"'), (["stack"], "stack needs PID | FILE"),
    (["stack", "a", "b"], '"b" is one too many'), (["stack", "a", "--jsn"], "has no option --jsn"),
    (["4242"], "as in: backstair stack 4242"),
    (["profile", "luajit", "a.lua"], "too many; to run a program, put -- before it"),
    (["profile", "node", "--perf-prof"], "--perf-prof; to run a program, put -- before it"),
    (["profile", "--rat", "1", "--", "node"], "has no option --rat\n"),
    (["regions", "--pid", "4242"], "give a running process's pid without it"),
    (["stack", "a", "--search"], "--search needs a value"),
    (["stack", "a", "--raw=1"], "--raw takes no value"),
    (["stack", "a", "--max-frames=-1"], 'a number above 0, not "-1"'),
    (["stack", "a", "--color", "red"], "auto, always or never"),
    (["stack", "a", "--samples", "2"], "--samples needs a running process"),
    (["stack", "a", "--interval", "2"], "--interval needs --samples"), ([], "Usage:")])
def test_wrong_usage(arguments, message):
    done = backstair(*arguments, status=2)
    assert message in done.stderr and not done.stdout


def test_unusable_input(tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "text").write_text("hello")
    os.mkfifo(tmp_path / "fifo")
    for name, cause in [("gone\x1b", r"gone\x1b: No such file"), ("empty", "is empty"),
                        ("text", "not a core"), ("fifo", "not a regular file"), (".", "a folder")]:
        done = backstair("stack", tmp_path / name, "--json", status=1)
        assert cause in done.stderr and not done.stdout


@pytest.mark.parametrize("option", ["--search", "--sysroot"])
def test_a_mistyped_folder_is_reported(nest, tmp_path, option):
    assert not backstair("stack", nest, "--raw", option, tmp_path).stderr
    done = backstair("stack", nest, "--raw", option, tmp_path / "gone")
    assert f"{option} {tmp_path / 'gone'}: there is no such folder" in done.stderr


def test_a_full_disk_is_an_error(nest):
    with open("/dev/full", "w") as full:
        done = subprocess.run([harness.built("backstair"), "stack", str(nest), "--raw"],
                              stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and "cannot write the output" in done.stderr


def test_text_is_aligned_and_says_what_json_says(nest):
    frames = backstair_json("stack", nest)["threads"][0]["frames"]
    heading, *lines = backstair("stack", nest).stdout.splitlines()
    assert heading == f'Thread {nest} "nest", sleeping' and len(lines) == len(frames)
    columns = set()
    for number, (line, frame) in enumerate(zip(lines, frames)):
        offset = f"+{frame['offset']:#x}" if "offset" in frame else ""
        assert line.split()[:3] == [f"#{number}", f"{int(frame['pc'], 16):#018x}",
                                    frame.get("function", "??") + offset]
        assert line.endswith("[inlined]") == frame["inlined"] and not line.endswith(" ")
        if "file" in frame:
            columns.add(line.index(f"{frame['file']}:{frame['line']}"))
    assert len(columns) == 1 and f"{NEST}:{marks(NEST)['between']} [inlined]" in "\n".join(lines)


def on_terminal(*arguments, stream="stdout", **env):
    ours, theirs = pty.openpty()
    subprocess.run([harness.built("backstair"), *map(str, arguments)], check=True,
                   env={"TERM": "xterm", **env}, **{stream: theirs})
    os.write(theirs, b"END")
    text = b""
    while not text.endswith(b"END"):
        text += os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)
    return text.decode().replace("\r\n", "\n")[:-len("END")]


def test_a_terminal_is_told_how_to_name_generated_code(nest):
    script = """local ffi = require "ffi" ffi.cdef "int poll(void *, long, int);"
        print "ready" io.stdout:flush()
        for i = 1, 1e6 do ffi.C.poll(nil, 0, math.max(i - 1000, 0) * 1e5) end"""
    with blocked(harness.tool("luajit"), "-e", script) as process:
        command = ("stack", process.pid, "--no-lines")
        assert "can write a perf map" in on_terminal(*command, stream="stderr")
        assert not backstair(*command).stderr
    assert not on_terminal("stack", nest, "--no-lines", stream="stderr")


def test_colour(nest):
    command = ("stack", nest, "--no-lines")
    plain, coloured = backstair(*command).stdout, on_terminal(*command)
    assert "\x1b" not in plain and "\x1b[1mmain\x1b[0m" in coloured
    assert re.sub("\x1b\\[[0-9;]*m", "", coloured) == plain
    assert on_terminal(*command, NO_COLOR="1") == on_terminal(*command, TERM="dumb") == plain
    assert on_terminal(*command, "--color=never") == plain
    assert backstair(*command, "--color=always").stdout == coloured


def test_raw_mode_has_the_same_addresses_and_no_symbols(nest):
    full = backstair_json("stack", nest)["threads"][0]["frames"]
    raw = backstair_json("stack", nest, "--raw")["threads"][0]["frames"]
    symbolic = ("function", "offset", "file", "line")
    assert raw == [{key: value for key, value in frame.items() if key not in symbolic}
                   for frame in full if not frame["inlined"]]
    assert f"nest+{raw[-1]['module_offset']}\n" in backstair("stack", nest, "--raw").stdout


def test_max_frames(nest):
    def thread(*options):
        return backstair_json("stack", nest, "--raw", *options)["threads"][0]

    whole = thread()
    count = len(whole["frames"])
    assert thread("--max-frames", count) == whole
    cut = thread("--max-frames", count - 1)
    assert (cut["stop"], cut["frames"]) == ("frame_limit", whole["frames"][:-1])
    assert "stops here: frame_limit" in backstair("stack", nest, "--raw", "--max-frames=1").stdout


def test_choosing_threads(threads):
    def names(*options):
        return [t["name"] for t in backstair_json("stack", threads, "--raw", *options)["threads"]]

    assert sorted(names()) == ["idle"] * 3 + [ODD_NAME, "threads"]
    assert names("--thread", threads) == ["threads"]
    assert names("--thread", "idle", "--thread", threads) == ["threads"] + ["idle"] * 3
    done = backstair("stack", threads, "--thread", "nobody", "--json", status=1)
    assert '"nobody"' in done.stderr and not done.stdout


def test_grouping_and_escaping(threads):
    groups = backstair_json("stack", threads, "--raw", "--group")["threads"]
    twins = [(t["name"], [twin["name"] for twin in t.get("identical", [])]) for t in groups]
    assert sorted(twins) == [("idle", ["idle", "idle"]), (ODD_NAME, []), ("threads", [])]
    text = backstair("stack", threads, "--no-lines", "--group").stdout
    assert re.search(r'(?m)^3 threads: (\d+ "idle"(, )?){3}$', text) and text.count(" idle+") == 1
    assert r'"odd\x1b[2J\xff""' in text and "\x1b" not in text


@pytest.mark.slow
def test_the_crashed_thread_comes_first(threads_program, tmp_path):
    core = tmp_path / "core"
    harness.run(harness.tool("gdb"), "-nx", "-batch", "-readnever", threads_program,
                "-ex", f"run crash < {NEST}", "-ex", f"gcore {core}")
    first, *others = backstair_json("stack", core)["threads"]
    assert (first["crashed"], first["signal"], first["signal_name"]) == (True, 11, "SIGSEGV")
    assert first["frames"][0]["function"] == "special" and len(others) == 4
    assert not any("crashed" in thread for thread in others)
    heading = backstair("stack", core, "--raw").stdout.splitlines()[0]
    assert heading.endswith(", crashed: SIGSEGV at address 0x18")


def test_folded_samples(threads):
    stacks = [";".join(frame.get("function", "[libc.so.6]") for frame in reversed(thread["frames"]))
              for thread in backstair_json("stack", threads)["threads"]]
    expected = {stack: 4 * stacks.count(stack) for stack in stacks}
    command = ("stack", threads, "--samples", 4, "--interval", 1, "--folded")
    assert backstair(*command).stdout == "".join(f"{s} {n}\n" for s, n in sorted(expected.items()))
    assert {e["stack"]: e["count"] for e in backstair_json(*command)["stacks"]} == expected
    cut = backstair("stack", threads, "--folded", "--max-frames=1", "--no-lines").stdout
    assert cut == "[incomplete];pause 4\n[incomplete];read 1\n"


@pytest.mark.parametrize("victim, number", [("sampler", signal.SIGINT), ("target", signal.SIGKILL)])
def test_sampling_ends_in_good_order(nest, victim, number):
    with harness.running(harness.built("backstair"), "stack", nest, "--raw", "--json", "--samples",
                         10**6, ready=' "warnings"', stderr=subprocess.PIPE) as sampler:
        os.kill(sampler.pid if victim == "sampler" else nest, number)
        rest, errors = sampler.communicate(timeout=60)
        samples = harness.json_documents("\n".join(sampler.lines) + rest.decode())
        assert samples[0]["threads"][0]["id"] == nest
        assert sampler.returncode == 0 and b" of 1000000 samples: " in errors


def test_regions_and_their_frames():
    name = "a;b\n\u202e\u00e9"
    with blocked(harness.built("crasher"), "wait", name) as process:
        [region] = backstair_json("regions", process.pid)["regions"]
        table = backstair("regions", process.pid).stdout.splitlines()
        frames = own_frames(backstair_json("stack", process.pid), lambda frame: frame["jit"])
        text = backstair("stack", process.pid, "--no-lines").stdout
        folded = backstair("stack", process.pid, "--folded").stdout
    assert (region["name"], region["size"], region["frame_pointers"]) == ("unit", 8, True)
    assert region["functions"] == [{"name": name, "address": region["start"], "size": 8}]
    escaped = "a;b\\x0a\\xe2\\x80\\xae\u00e9"
    assert table[2].split() == [f"{int(region['start'], 16):#018x}", "8", escaped]
    assert summary(frames) == [("helper", 3, True), (name, 12, False)]
    assert int(frames[1]["pc"], 16) - frames[1]["offset"] == int(region["start"], 16)
    assert re.search(re.escape(escaped) + r"\+0x6 +unit +\[jit\]\n", text)
    assert f";main;{escaped.replace(';', ':')}_[j];helper_[j];engine::fail();" in folded


def test_no_regions(nest):
    assert backstair_json("regions", nest)["regions"] == []
    assert backstair("regions", nest).stdout.startswith("No JIT regions")
