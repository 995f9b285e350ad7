"""Following x86-64 code to its return, judged by the tables of a whole library."""

import json
import platform

import pytest

from support import harness

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="follows x86-64 code only")


def test_agrees_with_the_tables_of_glibc():
    library = harness.run(harness.tool("gcc"), "-print-file-name=libc.so.6").stdout.strip()
    counts = json.loads(harness.run(harness.built("epilogue_judge"), library, 5).stdout)
    assert counts["functions"] > 1000 and counts["out_of_step"] == 0
    assert counts["right"] > 10 * counts["unknown"]
    # The tables themselves omit the pushes of a few functions that are written in assembly.
    assert counts["right"] > 1000 * (counts["wrong"] + counts["wrong_registers"])
