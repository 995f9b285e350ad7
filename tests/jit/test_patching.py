"""Patches, by a program that checks itself, on Linux and under Wine."""

import platform

import pytest

from roots.test_programs import check
from support import harness

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="x86-64 code")

CASES = ["every_form", "refusals", "retargets"]


def test_patching_on_linux():
    cases = CASES + ["without_descriptors"]
    check("patching", cases, harness.run(harness.built("stackmap_patching"), *cases).stdout)


@pytest.mark.slow
@pytest.mark.unsanitized(reason="runs under Wine")
def test_patching_under_wine(wine):
    check("patching", CASES, wine.run("stackmap_patching.exe", *CASES).stdout)


@pytest.mark.slow
@pytest.mark.unsanitized(reason="the same paths as the shorter run")
def test_a_million_retargets_never_tear():
    done = harness.run(harness.built("stackmap_patching"), "million_retargets", timeout=550)
    assert done.stdout == "million_retargets passed\n"
