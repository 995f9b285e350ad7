"""C++ exceptions and backtrace() through JIT frames, under each system unwinder."""

import os
import pathlib
import signal

import pytest

from support.harness import built, missing, run, tool

SOURCE = pathlib.Path(__file__).with_name("stack.expr")
# A sanitizer's runtime links libgcc, and must be the first library to be loaded.
OWN_RUNTIME = pytest.mark.unsanitized


def llvm_libunwind():
    found = sorted(pathlib.Path("/usr/lib").glob("llvm-*/lib/libunwind.so.1"))
    return {"LD_PRELOAD": found[-1] if found else missing("LLVM's libunwind")}


def other_libgcc():
    """BKS_OTHER_LIBGCC may name the libgcc_s.so.1 of another release."""
    return {"LD_PRELOAD": os.environ["BKS_OTHER_LIBGCC"]}


UNWINDERS = [pytest.param("jit_throws", dict, id="libgcc"),
             pytest.param("jit_throws_static_gcc", dict, id="static-libgcc", marks=OWN_RUNTIME),
             pytest.param("jit_throws", llvm_libunwind, id="llvm", marks=OWN_RUNTIME)]
if "BKS_OTHER_LIBGCC" in os.environ:
    UNWINDERS.append(pytest.param("jit_throws", other_libgcc, id="other-libgcc", marks=OWN_RUNTIME))


@pytest.mark.parametrize("scene", ["churn", "concurrent", "interleaved", "personality", "chain"])
@pytest.mark.parametrize("program, environment", UNWINDERS)
def test_throws(program, environment, scene):
    run(built(program), scene, env=environment())
    run(built(program), scene, env={**environment(), "BACKSTAIR_UNWINDER": 0},
        status=-signal.SIGABRT)


@OWN_RUNTIME
def test_each_unwinder_is_recognized():
    library = run(tool("gcc"), "-print-file-name=libgcc_s.so.1").stdout.strip()
    exports = run(tool("nm"), "-D", library)
    libgcc = "tree" if "GCC_13.0.0" in exports.stdout else "list"
    assert run(built("jit_throws"), "unwinders").stdout.split() == [libgcc]
    assert run(built("jit_throws_static_gcc"), "unwinders").stdout.split() == [libgcc, libgcc]
    assert run(built("jit_throws"), "unwinders", env=llvm_libunwind()).stdout.split()[0] == "fde"


@pytest.mark.parametrize("environment", [dict, pytest.param(llvm_libunwind, marks=OWN_RUNTIME)])
def test_a_throw_crosses_the_example(environment):
    assert run(built("jit_host"), SOURCE, "throw", env=environment()).stdout == "caught\n"
    run(built("jit_host"), SOURCE, "throw", env={**environment(), "BACKSTAIR_UNWINDER": 0},
        status=-signal.SIGABRT)


@OWN_RUNTIME
def test_backtrace_works_in_a_program_that_does_not_link_libgcc():
    assert "libgcc" not in run(tool("readelf"), "-d", built("jit_scenes")).stdout
    assert "__libc_start_main" in run(built("jit_scenes"), "backtrace").stdout
    assert "__libc_start_main" not in run(built("jit_scenes"), "backtrace",
                                          env={"BACKSTAIR_UNWINDER": 0}).stdout
