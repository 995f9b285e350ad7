"""Patches, by a program that checks itself, on Linux and under Wine."""

import platform

import pytest

from roots.test_programs import check
from support import harness
from support.wine import EACH_BUILD

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="x86-64 code")

CASES = ["every_form", "refusals", "retargets"]


def test_patching_on_linux():
    cases = CASES + ["without_descriptors"]
    check("patching", cases, harness.run(harness.built("stackmap_patching"), *cases).stdout)


@pytest.mark.slow
@pytest.mark.unsanitized(reason="runs under Wine")
@EACH_BUILD
def test_patching_under_wine(wine):
    check("patching", CASES, wine.run("stackmap_patching.exe", *CASES).stdout)


@pytest.mark.slow
@pytest.mark.unsanitized(reason="the same paths as the shorter run")
def test_a_million_retargets_never_tear():
    done = harness.run(harness.built("stackmap_patching"), "million_retargets", timeout=550)
    assert done.stdout == "million_retargets passed\n"


@pytest.mark.parametrize("backing, gdb", [("dual", 0), ("dual", 1), ("pages", 0),
                                          ("shared-object", 0)])
def test_code_is_rewritten_under_a_running_thread(backing, gdb, tmp_path):
    env = {"BACKSTAIR_BACKING": backing, "BACKSTAIR_GDB": gdb, "TMPDIR": tmp_path}
    assert harness.run(harness.built("jit_rewriting"), env=env).stdout == "passed\n"


@pytest.mark.slow
@pytest.mark.unsanitized(reason="runs under Wine")
@pytest.mark.parametrize("backing", ["dual", "pages", "dll"])
@EACH_BUILD
def test_rewriting_under_wine(wine, backing, tmp_path):
    env = {"BACKSTAIR_BACKING": backing, "TMP": wine.path(tmp_path)}
    assert wine.run("jit_rewriting.exe", env=env).stdout.split() == ["passed"]
