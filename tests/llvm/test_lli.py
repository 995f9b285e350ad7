"""backstair-lli as a command, the examples and the demo."""

import platform
import re
import signal

import pytest

from llvm.jit_programs import CHAIN, line_of, lli
from support import harness

BAD_INPUTS = {
    "define i32 @main( {\n": r"cannot parse it: .*bad\.ll:\d+:\d+: error",
    "BC\xc0\xde cut short": "cannot parse it",
    "define i32 @main() {\n %a = add i32 %b, 1\n %b = add i32 1, 1\n ret i32 %a\n}":
        "not valid: .*does not dominate",
    "define i32 @other() { ret i32 0 }": r"defines no main\(\)",
    "declare i32 @absent()\ndefine i32 @main() {\n %r = call i32 @absent()\n ret i32 %r\n}":
        "absent",
}


@pytest.mark.parametrize("text", BAD_INPUTS, ids=["syntax", "bitcode", "invalid", "main", "symbol"])
def test_bad_input_is_named(engine, text, tmp_path):
    path = tmp_path / "bad.ll"
    path.write_bytes(text.encode("latin-1"))
    done = harness.run(*lli(engine, path), status=1)
    assert f"backstair-lli: {path}: " in done.stderr
    assert re.search(BAD_INPUTS[text], done.stderr)


def test_missing_files_are_named(tmp_path):
    command = harness.built("backstair-lli")
    assert "No such file" in harness.run(command, tmp_path / "absent.ll", status=1).stderr
    assert "absent.so" in harness.run(command, "--load", tmp_path / "absent.so", status=1).stderr


@pytest.mark.parametrize("arguments", [[], ["--engine", "v8", "a.ll"], ["--engine"], ["--what"],
                                       ["--eng=mcjit", "a.ll"]])
def test_wrong_usage(arguments):
    assert "--help" in harness.run(harness.built("backstair-lli"), *arguments, status=2).stderr


@pytest.mark.parametrize("triple, runs", [
    ("riscv64-linux-gnu", False), ("i686-linux-gnu", False), ("{}-pc-windows-msvc", False),
    ("{}-apple-macosx14.0.0", False), ("{}-linux-gnu", True), ("{}", True)])
def test_only_this_machines_triple_runs(triple, runs, tmp_path):
    triple = triple.format(platform.machine())
    path = tmp_path / "triple.ll"
    path.write_text(f'target triple = "{triple}"\ndefine i32 @main() {{ ret i32 7 }}')
    done = harness.run(harness.built("backstair-lli"), path, status=7 if runs else 1)
    assert (f"its target triple is {triple}," in done.stderr) != runs


def test_text_with_no_triple_runs(engine, release, tmp_path):
    path = tmp_path / "count.ll"
    path.write_text("define i32 @main(i32 %count) { ret i32 %count }")
    harness.run(*lli(engine, path, "a", "-b", release=release), status=3)


def test_options_reach_llvm(tmp_path):
    path = tmp_path / "zero.ll"
    path.write_text("define i32 @main() { ret i32 0 }")
    done = harness.run(harness.built("backstair-lli"), "--llvm", "-print-after=finalize-isel",
                       "--llvm", "-print-after=patchable-function", path)
    assert "(finalize-isel)" in done.stderr and "(patchable-function)" in done.stderr


@pytest.mark.unsanitized  # ASan takes the signal after us, and exits
def test_a_crash_prints_the_trace(engine, chain):
    done = harness.run(*lli(engine, chain, "crash"), status=-signal.SIGSEGV)
    frames = re.findall(r" (\w+)(?:\+0x\w+)? at \S+chain\.c:(\d+) (\[inlined)?", done.stderr)
    assert [(name, int(line)) for name, line, _ in frames] == [("crash", line_of("crash")), *CHAIN]
    assert [name for name, _, inlined in frames if inlined] == ["difference"]
    assert "_start" in done.stderr.splitlines()[-1]


def test_example(engine):
    done = harness.run(harness.built(f"example-{engine}"))
    assert re.fullmatch(r"stack map 42 is at twice\+\d+\ntwice\(21\) = 42\n", done.stdout)
    assert re.search(r"twice\+.*\(example\) \[jit\]\n(.*\n)+.*_start", done.stderr)


@pytest.mark.unsanitized  # the core of a sanitized process is huge
def test_demo(tmp_path):
    harness.tool("gdb")
    harness.tool("luajit")
    done = harness.run(harness.ROOT / "scripts/demo",
                       env={"BKS_BUILD": harness.BUILD, "TMPDIR": tmp_path})
    _, patchpoint, inside, record, outside, core, by_gdb, luajit = done.stdout.split("== ")
    address = re.search(r"patchpoint 42 is at 0x(\w+) \(compare", patchpoint)[1]
    assert "live value 0 is 2003\nlive value 1 is 1972\n" in patchpoint
    assert address in record
    for trace in (inside, outside, core):
        assert re.search(r"inspect.*demo\.c:.*\n.*compare.*demo\.c:(.*\n)+.*qsort(.*\n)+"
                         r".*main.*demo\.c:(.*\n)+.*_start", trace), trace
    assert re.search(r"#0 .* in \?\? \(\)", by_gdb) and "main" not in by_gdb
    assert re.search(r"SIGSEGV.*\n *#0 +0x\w+ +\?\?.*\n *#1 +0x\w+ +lua_pcall(.*\n)+"
                     r".* main\+(.*\n)+.*_start", luajit), luajit
