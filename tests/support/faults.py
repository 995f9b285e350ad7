"""Drives the programs of tests/faults, which fail each call for a resource in turn."""

import re

import pytest

from support import harness

# Under ASan each of the hundreds of forks costs ten times as much. Leaks are counted without it.
COSTLY_TO_SANITIZE = pytest.mark.unsanitized


def run_trial(program, *arguments, at_least):
    """Returns what an undisturbed run reports. `at_least` runs must have met a failure."""
    done = harness.run(harness.built(program), *arguments, timeout=500)
    runs, complaints = map(int, re.search(r"^runs (\d+) complaints (\d+)$", done.stdout,
                                          re.MULTILINE).groups())
    assert runs > complaints >= at_least, done.stdout
    return done.stdout


def starve(kind, *operands, at_least=20, in_libraries="all"):
    """Opens and uses a target or file. A sanitizer keeps the libraries' allocations to itself."""
    report = run_trial("starved_readers", "own", kind, *operands, at_least=at_least)
    if in_libraries and not harness.SANITIZERS:
        run_trial("starved_readers", in_libraries, kind, *operands, at_least=1)
    return report
