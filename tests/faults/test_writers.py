"""A JIT's life, with every publisher, while memory, mappings and the disk run out."""

import re

import pytest

from object.test_objects import assemble
from support.faults import COSTLY_TO_SANITIZE, run_trial

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("backing", [
    "dual", pytest.param("memfd", marks=COSTLY_TO_SANITIZE),
    pytest.param("pages", marks=COSTLY_TO_SANITIZE)])
def test_generated_code(backing, tmp_path):
    report = run_trial("starved_writers", backing, tmp_path, at_least=100).splitlines()
    assert {f"{file} {name}" for file in ("map", "jitdump")
            for name in ("single", "first", "second")} <= set(report)
    assert not list(tmp_path.iterdir())


def test_a_shared_object_for_each_region(tmp_path):
    assert "map second" in run_trial("starved_writers", "shared-object", tmp_path, at_least=100)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("extra", ["", ".cfi_sections .debug_frame"], ids=["tables", "derived"])
def test_an_object_that_someone_else_has_loaded(tmp_path, extra):
    assemble(tmp_path, extra=extra, flags=["-g"])
    report = run_trial("starved_writers", "object", tmp_path, at_least=100).splitlines()
    assert {"map outer", "map inner", "jitdump outer", "jitdump inner"} <= set(report)


def test_an_object_that_we_load(tmp_path):
    assemble(tmp_path, coff=True, extra="call elsewhere")
    report = run_trial("starved_writers", "coff", tmp_path, at_least=40).splitlines()
    assert {"map outer", "map inner"} <= set(report)


def test_code_that_was_compiled_ahead_of_time(tmp_path):
    assert "site in compiled" in run_trial("starved_writers", "ahead", tmp_path, at_least=20)


@pytest.mark.unsanitized  # The program is cross-built.
@pytest.mark.parametrize("backing", ["dual", "pages", "dll"])
def test_generated_code_on_windows(wine, backing, tmp_path):
    number = ["dual", "pages", "dll"].index(backing)
    done = wine.run("starved_writers.exe", number, wine.path(tmp_path), timeout=500)
    assert int(re.search(r"complaints (\d+)", done.stdout)[1]) > 50
