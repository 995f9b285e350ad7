"""The same unmodified programs on libunwind and on the stand-in."""

import collections
import lzma
import pathlib
import re
import shutil

import pytest

from support import perf
from support.harness import BUILD, ROOT, backstair, built, missing, run, running, tool
from support.signal_safe import ALLOWED, SIGNAL_SAFE, STACK_BUDGET

# A sanitized library cannot be loaded into a program that was built without the sanitizer.
unsanitized = pytest.mark.unsanitized

COMPAT = BUILD / "lib/backstair/compat"
SYSTEM = pathlib.Path("/usr/lib/x86_64-linux-gnu")
CALLS_OF_1_8 = ("get_elf_filename get_elf_filename_by_ip get_proc_info_in_range "
                "get_proc_name_by_ip is_plt_entry set_iterate_phdr_function").split()
NEW_IN_1_8 = {"unwind.so.8": {f"_ULx86_64_{call}" for call in CALLS_OF_1_8} | {"unw_backtrace2"},
              "unwind-x86_64.so.8": {f"_Ux86_64_{call}" for call in CALLS_OF_1_8},
              "unwind-ptrace.so.0": {"_UPT_get_elf_filename", "_UPT_ptrauth_insn_mask"}}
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
    ("local", "pushed_arguments", "100 200"), ("local", "undeclared", "8 12857 -129 2"),
    ("local", "endings", "0 0 1\n0 1 0\n-1 1 1"), ("local", "loader_start", "0 1 0"),
    ("remote", "caching", "1 1 1 0 1"), ("remote", "refusal", "-5 1")])
def test_calls_answer_as_libunwind_does(name, scene, expected):
    switches(built(f"libunwind-{name}"))
    ours = client(name, scene, OURS)
    assert ours == client(name, scene, REAL)
    assert expected in ours


@unsanitized
def test_where_the_stand_in_does_more():
    assert client("local", "unflagged", OURS).startswith("unflagged+")
    assert client("local", "garbage", OURS) == "-1\n"
    assert client("remote", "whole_tables", OURS) == "0 1\n"
    # Of a list of operations, libunwind uses the name alone. Our answer is in the next test.
    assert client("dynamic", "operations", REAL).splitlines()[1] == "0 generated ?"


@unsanitized
@pytest.mark.parametrize("scene",
                         ["remote_table", "table", "ip_offset", "operations", "unreadable"])
def test_code_is_known_while_it_is_registered(scene):
    assert client("dynamic", scene, OURS).splitlines() == ["0 ? ?", "1 generated enter", "0 ? ?"]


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
    def exports(path):
        return set(run(tool("nm"), "-D", "--defined-only", "-j", path).stdout.split())
    switches(built("libunwind-remote"))
    ours, real = exports(COMPAT / f"lib{name}"), exports(SYSTEM / f"lib{name}")
    needed = run(tool("readelf"), "-d", COMPAT / f"lib{name}").stdout
    borrowed = exports(SYSTEM / "libgcc_s.so.1") if "[libgcc_s.so.1]" in needed else set()
    assert ours == (real | NEW_IN_1_8.get(name, set())) - {s.partition("@")[0] for s in borrowed}


@unsanitized
def test_the_calls_of_1_8(tmp_path):
    """libunwind 1.8.3 prints the same."""
    switches(built("libunwind-remote"))
    program = tmp_path / "later"
    run(tool("gcc"), ROOT / "tests/libunwind/later.c", COMPAT / "libunwind.so.8", "-o", program,
        f"-Wl,-rpath-link,{COMPAT}")
    assert run(program, env=OURS).stdout == (
        f"0 main\n0 _start\n0 {program}\n0\n0 {program}\n0 1\n/proc/self/exe\n")


@pytest.fixture
def stripped(tmp_path):
    """A client without symbols, and what it prints with them."""
    run(tool("strip"), "-o", tmp_path / "client", built("libunwind-local"))
    assert "hold_rbx" not in run(tmp_path / "client", "plain", env=OURS).stdout
    return tmp_path / "client", client("local", "plain", REAL)


@unsanitized
@pytest.mark.parametrize("folder", [".", ".debug"])
def test_names_from_a_debug_link(stripped, folder):
    program, named = stripped
    debug = program.parent / folder / "client.debug"
    debug.parent.mkdir(exist_ok=True)
    shutil.copy(built("libunwind-local"), debug)
    run(tool("objcopy"), f"--add-gnu-debuglink={debug}", program)
    assert [run(program, "plain", env=env).stdout for env in (REAL, OURS)] == [named, named]
    run(tool("objcopy"), "--only-keep-debug", debug)  # libunwind finds no names in such a file
    assert run(program, "plain", env=OURS).stdout == named
    shutil.copy(built("libunwind-dynamic"), debug)  # another build
    assert run(program, "plain", env=OURS).stdout.startswith("?+0")


def add_mini_debug_info(program, packed, result):
    result.with_suffix(".xz").write_bytes(packed)
    run(tool("objcopy"), f"--add-section=.gnu_debugdata={result}.xz", program, result)
    return result


@unsanitized
def test_names_from_mini_debug_info(stripped, tmp_path):
    program, named = stripped
    packed = lzma.compress(built("libunwind-local").read_bytes(), preset=1)
    whole = add_mini_debug_info(program, packed, tmp_path / "whole")
    assert [run(whole, "plain", env=env).stdout for env in (REAL, OURS)] == [named, named]
    for broken in (packed[:-40], packed[:99] + bytes(9) + packed[108:], lzma.compress(b"no ELF")):
        damaged = add_mini_debug_info(program, broken, tmp_path / "damaged")
        assert run(damaged, "plain", env=OURS).stdout.startswith("?+0")


@unsanitized
def test_local_calls_import_only_signal_safe_functions():
    built("libunwind-local")
    parts = "constants context_x86_64 cursor describe files local names".split()
    objects = [next((BUILD / "adapters/libunwind").rglob(f"{part}.[cS].o")) for part in parts]
    shared = ("arch/cpu locate/debug_file image/elf/elf image/elf/loaded image/elf/note "
              "image/elf/symtab registry/record os/linux/file").split()
    objects += [BUILD / f"src/CMakeFiles/backstair_objects.dir/{part}.c.o" for part in shared]
    needed, defined = (set(run(tool("nm"), "-j", option, *objects).stdout.split())
                       for option in ("-u", "--defined-only"))
    # The next test shows that a local cursor does not take these branches.
    remote = {"standin_enter", "standin_leave", "standin_make_target", "standin_find_proc_info"}
    # These run only for a caller that passes an error or a list of warnings.
    reporting = {"bks_error_set", "bks_fail_errno", "bks_warn"}
    system = {"open", "close", "read", "stat", "fstat", "fstatfs", "readlink", "mmap", "munmap",
              "sysconf", "strcmp", "strcpy", "strrchr", "strspn", "bks_is_network_path",
              "bks_hash_bytes", "bks_crc32", "lzma_stream_buffer_decode", "_GLOBAL_OFFSET_TABLE_"}
    system |= {f"bks_cpu_{cpu}" for cpu in ("x86_64", "win64", "aarch64", "ia64")}  # tables
    system |= {"clock_gettime"}
    system |= {"pthread_setcancelstate"}  # one atomic change to the thread's own word
    unfortified = {re.sub(r"^__(\w+)_chk$", r"\1", name) for name in needed - defined}
    assert unfortified - system - ALLOWED - set(SIGNAL_SAFE) == remote | reporting


@unsanitized
def test_local_calls_neither_lock_nor_allocate_and_fit_a_small_stack(tmp_path):
    program = built("libunwind-watched")
    run(tool("strip"), "-o", tmp_path / "bare", program)
    packed = lzma.compress(program.read_bytes(), preset=1)
    for subject in (program, add_mini_debug_info(tmp_path / "bare", packed, tmp_path / "mini")):
        calls, stack = run(subject, env=OURS).stdout.split()
        assert calls == "0" and int(stack) <= STACK_BUDGET
    assert run(program, env=REAL).stdout.split()[0] != "0"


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


@unsanitized
def test_gperftools_cpu_profiler(tmp_path):
    library = SYSTEM / "libprofiler.so.0"

    def stacks(name, env):
        run(built("libunwind-workload"), 80,
            env={"LD_PRELOAD": library, "CPUPROFILE": tmp_path / name, "CPUPROFILE_FREQUENCY": 1000,
                 "TCMALLOC_STACKTRACE_METHOD": "libunwind", **env})
        return busiest_stacks((tmp_path / name).read_bytes(), 3)
    switches(library if library.exists() else missing(library))
    ours = stacks("ours", OURS)
    assert ours == stacks("real", REAL)
    assert len(ours) == 3 and min(map(len, ours)) >= 3


def busiest_stacks(profile, count):
    """A CPU profile is words: a header of five, then a sample's weight, depth and PCs."""
    words = memoryview(profile)[:len(profile) // 8 * 8].cast("Q")
    weights = collections.Counter()
    at = 5
    while words[at]:
        weight, depth = words[at:at + 2]
        weights[tuple(pc % 4096 for pc in words[at + 3:at + 2 + depth])] += weight
        at += 2 + depth
    return {callers for callers, _ in weights.most_common(count)}


def test_snapshot_example(tmp_path):
    example, file = built("example-snapshot"), tmp_path / "snapshot"
    live = run(example, "save", file).stdout
    assert live.count("\n") >= 4
    assert run(example, "walk", file).stdout == live
    assert run(example, "walk", file, env=REAL).stdout == live
    file.write_bytes(file.read_bytes()[:20000])
    assert "the trace stops here" in run(example, "walk", file, status=1).stderr


@unsanitized
@pytest.mark.parametrize("installed", [False, True])
def test_the_variable_and_pkg_config_choose_the_stand_in(tmp_path, installed):
    built("libunwind-remote")
    root = BUILD
    if installed:  # and then moved, as a package would be
        run(tool("cmake"), "--install", BUILD, "--prefix", tmp_path / "first")
        root = (tmp_path / "first").rename(tmp_path / "second")
    compat = next(root.glob("lib*/**/backstair/compat"))
    flags = run(tool("pkg-config"), "--libs", "libunwind-ptrace",
                env={"PKG_CONFIG_PATH": compat / "pkgconfig"}).stdout.split()
    source = ROOT / "tests/libunwind/remote.c"
    run(tool("cc"), "-D_GNU_SOURCE", source, "-o", tmp_path / "a", *flags)
    for program, env in ((tmp_path / "a", {}),
                         (built("libunwind-remote"), {"LD_LIBRARY_PATH": compat})):
        assert run(program, "whole_tables", env=env).stdout == "0 1\n"
        loaded = re.findall(r"lib(?:unwind|backstair)\S* => (\S+)",
                            run("ldd", program, env=env).stdout)
        assert len(loaded) == 4
        assert all(pathlib.Path(path).resolve().is_relative_to(root.resolve()) for path in loaded)
