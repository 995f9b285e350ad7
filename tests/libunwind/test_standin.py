"""The same unmodified programs on libunwind and on the stand-in."""

import pathlib
import re

import pytest

from support import perf
from support.harness import BUILD, ROOT, backstair, built, missing, run, running, tool

# A sanitized library cannot be loaded into a program that was built without the sanitizer.
unsanitized = pytest.mark.unsanitized

COMPAT = BUILD / "lib/backstair/compat"
SYSTEM = pathlib.Path("/usr/lib/x86_64-linux-gnu")
REAL, OURS = {"LD_LIBRARY_PATH": SYSTEM}, {"LD_LIBRARY_PATH": COMPAT}


def client(name, scene, env):
    return run(built(f"libunwind-{name}"), scene, env=env).stdout


def switches(program):
    """Returns `program`, once it is sure that the variable chooses its libunwind."""
    for env in (REAL, OURS):
        if not (env["LD_LIBRARY_PATH"] / "libunwind.so.8").exists():
            missing(env["LD_LIBRARY_PATH"] / "libunwind.so.8")
        found = re.findall(r"=> (\S+)/libunwind[-\w]*\.so", run("ldd", program, env=env).stdout)
        assert set(found) == {str(env["LD_LIBRARY_PATH"])}
    return program


@unsanitized
@pytest.mark.parametrize("name, scene, expected", [
    ("local", "plain", "handler=1"), ("local", "in_handler", "signal=1"),
    ("local", "frame_pointer", "more frames 1"), ("local", "set_register", "42"),
    ("local", "resume", "42\n42\nblocked 0"), ("local", "register_states", "0-1\n1-12\n12-13"),
    ("local", "answers", "RIP ???"), ("remote", "traced", "_start"), ("remote", "resume", "42"),
    ("remote", "caching", "1 1 1 0 1"), ("remote", "refusal", "-5 1")])
def test_calls_answer_as_libunwind_does(name, scene, expected):
    switches(built(f"libunwind-{name}"))
    ours = client(name, scene, OURS)
    assert ours == client(name, scene, REAL)
    assert expected in ours


@unsanitized
def test_where_the_stand_in_does_more():
    assert client("local", "unflagged", OURS).startswith("unflagged+")
    assert client("local", "garbage", OURS) == "-8\n"
    assert client("remote", "whole_tables", OURS) == "0 1\n"


@unsanitized
@pytest.mark.parametrize("scene, registered", [
    ("remote_table", "1 generated enter"), ("table", "1 generated enter"),
    ("ip_offset", "1 generated enter"), ("operations", "0 generated ?"),
    ("unreadable", "0 generated ?")])
def test_code_is_known_while_it_is_registered(scene, registered):
    assert client("dynamic", scene, OURS).splitlines() == ["0 ? ?", registered, "0 ? ?"]


@unsanitized
def test_registered_code_is_visible_from_outside():
    for env in (REAL, OURS):
        with running(built("libunwind-dynamic"), "park", env=env) as process:
            trace = backstair("stack", process.pid, status=None).stdout
        assert "wait_for_test" in trace
        assert bool(re.search(r"\bgenerated\b.*\benter\b.*\bmain\b", trace, re.S)) == (env is OURS)


@unsanitized
@pytest.mark.parametrize("name", ["unwind.so.8", "unwind-x86_64.so.8", "unwind-ptrace.so.0"])
def test_exports(name):
    def exports(folder):
        listing = run(tool("nm"), "-D", "--defined-only", "-j", folder / f"lib{name}").stdout
        return set(listing.split())
    switches(built("libunwind-remote"))
    left_out = re.compile(r"(__libunwind)?_Unwind_.*|_Read[SU]LEB")
    assert exports(COMPAT) == {s for s in exports(SYSTEM) if not left_out.fullmatch(s)}


def strace(env, folder, *arguments):
    run(switches(tool("strace")), "-k", "-E", "LD_LIBRARY_PATH", "-o", folder / "log", *arguments,
        env=env)
    return [line for line in (folder / "log").read_text().splitlines() if line.startswith(" > ")]


@unsanitized
def test_strace(tmp_path):
    calls = "openat,mmap,mprotect,write,tgkill"
    real, ours = (strace(env, tmp_path, "-f", "-e", calls, built("libunwind-workload"))
                  for env in (REAL, OURS))
    assert ours == real
    assert {"compare", "handler", "thread_main"} <= set(re.findall(r"\((\w+)\+", str(ours)))


@unsanitized
def test_strace_passes_through_jit_frames(tmp_path):
    def names(env):
        lines = strace(env, tmp_path, "-e", "write", tool("stdbuf"), "-oL",
                       built("example-expression"), ROOT / "examples/expression/demo.expr")
        return " ".join(re.findall(r"\((\w+)\+0x", str(lines)))
    through = "trace descend descend descend main main"
    assert through in names(OURS)
    assert "trace" in names(REAL).split() and "descend" not in names(REAL)


@unsanitized
def test_perf(tmp_path):
    perf.record(tmp_path, built("libunwind-workload"), 60)
    program = switches(tool("perf"))
    # A stray sample may hit start-up code that has no table, where the two guess differently.
    for command in (["report", "--stdio", "--no-children"], ["script", "-F", "ip,sym,dso"]):
        real, ours = (run(program, *command, "--no-inline", "--symbols", "leaf", cwd=tmp_path,
                          env={"HOME": tmp_path, **env}).stdout for env in (REAL, OURS))
        assert ours.partition("# (Tip")[0] == real.partition("# (Tip")[0]  # that line is random
        assert "compare" in ours and "thread_main" in ours


@unsanitized
def test_heaptrack(tmp_path):
    def stacks(name, env):
        run(tool("heaptrack"), "-o", tmp_path / name, built("libunwind-workload"), env=env)
        run(tool("heaptrack_print"), "-f", *tmp_path.glob(f"{name}.*"), "-F", tmp_path / "stacks")
        # Unnamed frames are absolute addresses, of which the offset in the page stays the same.
        return sorted(re.sub(r"0x\w+(\w{3})", r"\1", (tmp_path / "stacks").read_text()).split("\n"))
    tool("heaptrack")
    switches("/usr/lib/heaptrack/libheaptrack_preload.so")
    ours = stacks("ours", OURS)
    assert ours == stacks("real", REAL)
    assert sum("leaf" in stack for stack in ours) == 3


@unsanitized
def test_gperftools(tmp_path):
    library = SYSTEM / "libtcmalloc.so.4"

    def stacks(name, env):
        run(built("libunwind-workload"),
            env={"LD_PRELOAD": library, "HEAPPROFILE": tmp_path / name,
                 "TCMALLOC_STACKTRACE_METHOD": "libunwind", **env})
        profile = (tmp_path / f"{name}.0001.heap").read_text()
        return sorted(re.findall(r"0x\w+(\w{3})", line)
                      for line in profile.splitlines() if " 12345] @" in line)
    switches(library if library.exists() else missing(library))
    ours = stacks("ours", OURS)
    assert ours == stacks("real", REAL)
    assert len(ours) == 3 and min(map(len, ours)) >= 4


def test_snapshot_example(tmp_path):
    example, file = built("example-snapshot"), tmp_path / "snapshot"
    live = run(example, "save", file).stdout
    assert live.count("\n") >= 4
    assert run(example, "walk", file).stdout == live
    assert run(example, "walk", file, env=REAL).stdout == live
    file.write_bytes(file.read_bytes()[:20000])
    assert "the trace stops here" in run(example, "walk", file, status=1).stderr


@unsanitized
def test_pkg_config_chooses_the_stand_in(tmp_path):
    built("libunwind-remote")
    flags = run(tool("pkg-config"), "--libs", "libunwind-ptrace",
                env={"PKG_CONFIG_PATH": COMPAT / "pkgconfig"}).stdout.split()
    source = ROOT / "tests/libunwind/remote.c"
    run(tool("cc"), "-D_GNU_SOURCE", source, "-o", tmp_path / "a", *flags)
    assert run(tmp_path / "a", "whole_tables").stdout == "0 1\n"
