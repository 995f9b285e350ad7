"""This process names its frames from the files that are mapped, whatever the loader says."""

import re
import shutil

import pytest
from support.harness import BUILD, ROOT, built, run, tool
from support.scenes import unprivileged

pytestmark = pytest.mark.unsanitized(reason="these build their own programs")

# Builds differ in one name and one constant, and so have the same segments.
LIBRARY = """
volatile int effect;
__attribute__((noinline)) static void INNER(void (*f)(void)) { f(); effect = VALUE; }
void outer(void (*f)(void)) { INNER(f); effect = 0; }
void unused(void) {}
"""
BUILD_IDS = ["none", "sha1", "0x" + "ab" * 20]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("own") / "own_names"
    folder = built("libbackstair-libdw.so").parent
    run(tool("gcc"), "-O1", "-g", "-D_GNU_SOURCE", f"-I{ROOT}/include",
        ROOT / "tests/locate/own_names.c", f"-L{folder}", f"-Wl,-rpath,{folder}",
        "-lbackstair-libdw", "-lbackstair", "-lunwind", "-o", path)
    return path


def library(path, name, build_id="sha1"):
    path.parent.mkdir(exist_ok=True)
    run(tool("gcc"), "-O1", "-g", "-shared", "-fPIC", f"-DINNER={name}", f"-DVALUE={ord(name[0])}",
        f"-Wl,--build-id={build_id}", "-xc", "-", "-o", path, input=LIBRARY)
    return path


def names(*command, steps, cwd):
    """For each frame: the symbolizer's name, whether it has a line, the stand-in's name, the
    module's path and the crash handler's name. Then all that went to stderr."""
    done = run(*command, *steps.split(), cwd=cwd,
               env={"LD_LIBRARY_PATH": BUILD / "lib/backstair/compat"})
    printed = re.findall(r"(?m)^#[123] +\w+ ([^ +]+)", done.stderr)
    rows = [line.split("\t") for line in done.stdout.splitlines()]
    assert len(rows) == len(printed)
    return [(*row, name) for row, name in zip(rows, printed)], done.stderr


def whole(inner, path, program):
    return [(name, "1", name, str(file), name)
            for name, file in ((inner, path), ("outer", path), ("main", program))]


def from_memory(program):
    return [("??", "0", "", "", "??"), ("outer", "0", "outer", "", "outer"),
            ("main", "1", "main", str(program), "main")]


@pytest.mark.parametrize("view", ["", "layer"])
@pytest.mark.parametrize("build_id", BUILD_IDS)
def test_a_replaced_library(program, tmp_path, build_id, view):
    library(tmp_path / "l.so", "first", build_id)
    library(tmp_path / "new.so", "other", build_id)
    found, errors = names(program, steps=f"{view} load ./l.so move new.so l.so name", cwd=tmp_path)
    assert found == from_memory(program) and "./l.so is not the file that was loaded" in errors


@pytest.mark.parametrize("build_id", BUILD_IDS)
def test_a_replaced_library_from_outside(program, tmp_path, build_id):
    library(tmp_path / "l.so", "first", build_id)
    library(tmp_path / "new.so", "other", build_id)
    found, _ = names(*unprivileged(), program, steps="load ./l.so move new.so l.so outside name",
                     cwd=tmp_path)
    assert found == from_memory(program)


@pytest.mark.parametrize("steps", ["patch", "move copy.so l.so"])
def test_from_outside_the_same_build_still_serves(program, tmp_path, steps):
    path = library(tmp_path / "l.so", "first")
    shutil.copy(path, tmp_path / "copy.so")
    found, _ = names(*unprivileged(), program, steps=f"load ./l.so {steps} outside name",
                     cwd=tmp_path)
    assert found == whole("first", path, program)


@pytest.mark.parametrize("view", ["", "layer"])
def test_a_deleted_library(program, tmp_path, view):
    library(tmp_path / "l.so", "first")
    found, _ = names(program, steps=f"{view} load ./l.so remove l.so name", cwd=tmp_path)
    assert found == from_memory(program)


@pytest.mark.parametrize("build_id", BUILD_IDS)
@pytest.mark.parametrize("steps, place", [
    ("patch", "l.so"), ("move copy.so l.so", "l.so"), ("enter below", "l.so"),
    ("move l.so old.so move below/l.so l.so", "old.so")])
def test_the_right_file_is_found(program, tmp_path, build_id, steps, place):
    shutil.copy(library(tmp_path / "l.so", "first", build_id), tmp_path / "copy.so")
    library(tmp_path / "below/l.so", "other", build_id)
    found, errors = names(program, steps=f"load ./l.so {steps} name", cwd=tmp_path)
    assert found == whole("first", tmp_path / place, program) and "warning" not in errors


@pytest.mark.parametrize("view", ["", "layer", "outside"])
@pytest.mark.parametrize("build_id", BUILD_IDS)
def test_one_symbolizer_follows_a_reload(program, tmp_path, build_id, view):
    path = library(tmp_path / "l.so", "first", build_id)
    library(tmp_path / "new.so", "other", build_id)
    steps = f"{view} load ./l.so name unload move new.so l.so load ./l.so name"
    found, _ = names(program, steps=steps, cwd=tmp_path)
    assert found == whole("first", path, program) + whole("other", path, program)


def test_a_program_that_the_loader_was_asked_to_run(program, tmp_path):
    loader = re.search(r"interpreter: (.*)\]", run(tool("readelf"), "-l", program).stdout)[1]
    path = library(tmp_path / "l.so", "first")
    copy = shutil.copy(program, tmp_path / "copy")
    found, errors = names(loader, "./copy", steps="load ./l.so enter / name", cwd=tmp_path)
    assert found == whole("first", path, copy)
    assert re.search(rf"main\+\w+ \({copy}\+", errors)
