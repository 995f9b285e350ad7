"""The single-step oracle judges the unwinder, and is shown to catch a table that is wrong."""

import pathlib
import re

import pytest

from support.harness import ROOT, backstair, built, run, tool

HERE = pathlib.Path(__file__).parent
SHAPES = ["frames", "signals", "jumps", "fibers", "threads", "children"]
# The start-up files that gcc links into every program come without tables.
STARTUP = {"_init", "_fini", "frame_dummy", "register_tm_clones", "deregister_tm_clones",
           "__do_global_dtors_aux"}


def compile_program(folder, name, sources, compiler="gcc", flags=("-O2",)):
    program = folder / name
    run(tool(compiler), "-D_GNU_SOURCE", *flags, *[HERE / s for s in sources], "-o", program)
    return program


@pytest.fixture(scope="module")
def subject(tmp_path_factory):
    return compile_program(tmp_path_factory.mktemp("verify"), "subject", ["subject.c"])


@pytest.fixture(scope="module")
def wrong(tmp_path_factory):
    sources = ["wrong.c", "wrong_x86_64.S"]
    return compile_program(tmp_path_factory.mktemp("verify"), "wrong", sources)


def assert_clean(done, at_least, without_tables=STARTUP):
    assert "finished" in done.stdout and done.stderr == ""
    assert set(re.findall(r"^note: (?:\S*/)?(\S+)\+", done.stdout, re.M)) <= without_tables
    summary = re.search(r"^(\d+) instructions and \d+ frames checked, 0 wrong", done.stdout, re.M)
    assert int(summary[1]) >= at_least


@pytest.mark.parametrize("compiler, flags", [
    ("gcc", ["-O0"]),
    ("gcc", ["-O2", "-fomit-frame-pointer"]),
    ("gcc", ["-O2", "-fno-omit-frame-pointer"]),
    ("gcc", ["-O2", "-fcf-protection", "-fuse-ld=gold"]),
    ("gcc", ["-O2", "-g", "-fno-asynchronous-unwind-tables"]),  # .debug_frame alone
    ("gcc", ["-O2", "-Wl,--no-eh-frame-hdr"]),
    ("gcc", ["-O2", "-fuse-ld=mold"]),  # a PLT with no table
    ("clang-19", ["-O2", "-fuse-ld=lld"]),  # another
])
def test_own_code_is_right_at_every_instruction(tmp_path, compiler, flags):
    program = compile_program(tmp_path, "subject", ["subject.c"], compiler, flags)
    assert_clean(backstair("verify", "--only", "subject", "--", program, *SHAPES), 2000)


@pytest.mark.slow
@pytest.mark.unsanitized  # the same code runs in the other tests, and here it takes far longer
def test_whole_process_with_loader_libc_and_vdso(subject):
    assert_clean(backstair("verify", "--", subject, *SHAPES, timeout=400), 50000)


def test_exceptions(tmp_path):
    program = compile_program(tmp_path, "thrower", ["thrower.cpp"], "g++")
    assert_clean(backstair("verify", "--only", program, "--", program), 100)


@pytest.mark.slow
@pytest.mark.unsanitized  # as above
def test_exceptions_within_the_unwinder(tmp_path):
    program = compile_program(tmp_path, "thrower", ["thrower.cpp"], "g++")
    done = backstair("verify", "--only", "libgcc_s", "--", program, timeout=400)
    assert_clean(done, 10000, STARTUP | {"libgcc_s.so.1"})  # it is stripped, so they have no names


def test_a_call_that_comes_back_through_a_trampoline(tmp_path):
    program = compile_program(tmp_path, "closure", ["ffi_closure.c"],
                              flags=["-Wl,--no-as-needed", "-lffi"])
    assert ", 0 wrong" in backstair("verify", "--only", "libffi", "--", program).stdout


def test_a_collector_may_move_roots_in_saved_registers(wrong):
    assert ", 0 wrong" in backstair("verify", "--only", "wrong", "--", wrong, "collect",
                                    "thread").stdout


def test_other_code_is_not_stepped(subject):
    assert_clean(backstair("verify", "--only", "subject", "--", subject, "library_work"), 100)


@pytest.mark.parametrize("route", ["thread", "handler", "longjmp"])
def test_one_wrong_instruction_is_reported_once(wrong, route):
    backstair("verify", "--only", "wrong", "--", wrong, "right", route)
    done = backstair("verify", "--only", "wrong", "--", wrong, "late", route, status=3)
    assert re.findall(r"^wrong: (\S+):", done.stdout, re.M) == ["table_is_late+2"]
    assert re.search(r"caller's pc: expected 0x[0-9a-f]+, found", done.stdout)


def test_a_wrong_register_is_reported_with_both_values(wrong):
    done = backstair("verify", "--only", "wrong", "--", wrong, "register", "thread", status=3)
    [(place, expected, found)] = re.findall(
        r"^wrong: (\S+): the caller's rbx: expected (\S+), found (\S+)", done.stdout, re.M)
    assert place == "table_omits_register+4"
    assert int(expected, 16) ^ int(found, 16) == 2**64 - 1


@pytest.mark.parametrize("shape, pages", [("rewrite", 3), ("move", 1)])
def test_code_that_is_remapped_keeps_running(tmp_path, shape, pages):
    program = compile_program(tmp_path, "remapper", ["remapper.c"])
    done = backstair("verify", "--only", "jit", "--", program, shape, status=3)  # it has no tables
    assert "finished" in done.stdout and done.stderr == ""
    assert len(re.findall(r"^wrong: ", done.stdout, re.M)) == pages


def test_checking_nothing_is_an_error(subject):
    assert "mapped no" in backstair("verify", "--only", "jit", "--", subject, status=1).stderr
    assert "No such file" in backstair("verify", "--", "/no/such/program", status=1).stderr
    backstair("verify", status=2)


def test_only_after_the_program_is_pointed_out_before_it_runs():
    for words, warns in [(["--only", "jit"], True), (["--only=jit"], True), (["--only-a"], False)]:
        done = backstair("verify", "/no/such/program", *words, status=1)
        assert ("put it before the program" in done.stderr) == warns


@pytest.mark.unsanitized  # that build of the library cannot be linked by gcc
def test_the_programs_own_backtrace_is_checked(tmp_path):
    def verify(*flags, status):
        program = tmp_path / "with_library"
        run(tool("gcc"), "-O1", f"-I{ROOT}/include", HERE / "with_library.c", "-o", program, *flags)
        return backstair("verify", "--only", program, "--", program, status=status)

    shared = built("libbackstair.so")
    done = verify(shared, f"-Wl,-rpath,{shared.parent}", status=0)
    assert_clean(done, 50)
    assert "finished 8.09375\n" in done.stdout
    assert int(re.search(r"^(\d+) traces taken", done.stdout, re.M)[1]) >= 50

    done = verify("-DLIE", "-Wl,--gc-sections,-u,bks_backtrace_from", built("libbackstair.a"),
                  status=3)
    assert re.search(r"^wrong: series\+\d+: the caller's pc in bks_backtrace: expected 0x\w+, "
                     r"found none \(end_of_stack\)", done.stdout, re.M)
