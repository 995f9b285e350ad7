"""The DLL backing under Wine, judged by its loader, unwinder, dbghelp and winedbg."""

import os
import re

import pytest

from support import coff, harness
from support.wine import EACH_BUILD

pytestmark = [pytest.mark.unsanitized, pytest.mark.slow, EACH_BUILD]  # they are cross-built


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    folder = tmp_path_factory.mktemp("objects")
    return {"jit": coff.compile_object("jit.c", folder / "jit.obj"),
            "changed": coff.compile_object("jit.c", folder / "changed.obj", "-DFACTOR=5"),
            "guarded": coff.compile_object("guarded.c", folder / "guarded.obj")}


def run_case(wine, objects, folder, case):
    lines = wine.run("dll_backing.exe", case, wine.path(folder), wine.path(objects["jit"]),
                     wine.path(objects["guarded"])).stdout.splitlines()
    assert lines[-1] == "passed" and not list(folder.iterdir())
    return [line for line in lines[:-1] if "has no unwind table" not in line]


@pytest.mark.parametrize("case", [
    "many_regions_of_any_size", "walks_and_exceptions", "address_taken_meanwhile",
    "occupied_addresses_are_skipped", "commit_after_a_failed_batch", "pdb_held_by_a_debugger",
    "personality_outside_the_image", "patched_code"])
def test_regions_load_without_complaint(wine, objects, tmp_path, case):
    assert run_case(wine, objects, tmp_path, case) == []


@pytest.mark.parametrize("case, reason", [("missing_folder", r"cannot write C:\no\such\folder"),
                                          ("refused_by_the_loader", "cannot load Z:")])
def test_code_runs_without_its_image(wine, objects, tmp_path, case, reason):
    diagnostics = run_case(wine, objects, tmp_path, case)
    assert len(diagnostics) == 2
    assert all("plain function tables" in line and reason in line for line in diagnostics)


@pytest.mark.parametrize("label", ["$ehgcr_", "$LN"], ids=["by-llvm", "listed-as-by-msvc"])
def test_continuation_targets_are_set_where_windows_checks_them(wine, objects, tmp_path_factory,
                                                                tmp_path, label):
    source = tmp_path_factory.mktemp("listed") / "guarded.s"
    coff.compile_object("guarded.c", source, "-S", "-g0")
    text = source.read_text().replace("$ehgcr_", label)
    name, = re.findall(rf"^({re.escape(label)}\w+):", text, re.M)
    source.write_text(text + f'.section .gehcont$y,"dr"\n.symidx "{name}"\n' * (label == "$LN"))
    objects = {**objects, "guarded": coff.compile_object(source, source.with_suffix(".obj"), "-g0")}
    symbols = harness.run(harness.tool("llvm-nm-19"), objects["guarded"]).stdout
    offset, = re.findall(rf"(\w+) t {re.escape(name)}", symbols)
    found = f"continues at {int(offset, 16)}"
    *lines, refusal, _ = run_case(wine, objects, tmp_path, "continuation_targets")
    assert [line for line in lines if "plain function" not in line] == ["none"] * 2 + [found] * 3
    assert "refused the exception continuation targets" in refusal


def case_in(wine, folder, case):
    return "dll_backing.exe", case, wine.path(folder), "-", "-"


@pytest.fixture(scope="module")
def trampolines(wine, tmp_path_factory):
    """The DLL that a killed process left behind."""
    folder = tmp_path_factory.mktemp("killed")
    wine.run(*case_in(wine, folder, "killed"))
    image, = folder.glob("*.dll")
    return image


def test_the_image_has_the_whole_path_of_its_pdb(wine, trampolines):
    headers = harness.run(harness.tool("llvm-readobj-19"), "--coff-debug-directory", trampolines)
    recorded = re.search("PDBFileName: (.*)", headers.stdout)[1]
    assert recorded.replace("/", "\\") == wine.path(trampolines.with_suffix(".pdb"))


def test_trampolines_are_thunks(trampolines):
    pdb = trampolines.with_suffix(".pdb")
    symbols = harness.run(harness.tool("llvm-pdbutil-19"), "dump", "-symbols", "-l", pdb).stdout
    thunks = re.findall(r"S_THUNK32 .*`trampolines`\n.*\n *kind = thunk, size = (\d+), "
                        r"addr = 0001:(\d+)", symbols)
    assert thunks == [("32768", "0000"), ("32768", "32768"), ("14464", "65536")]  # 16 bytes each
    assert "PROC32" not in symbols
    assert "|trampolines;" in harness.run(harness.built("pdb_tool"), "find", pdb, "a000").stdout


def test_only_the_files_of_a_process_that_has_ended_are_cleared(wine, tmp_path):
    def files():
        return {path.name for path in tmp_path.iterdir()}

    wine.run(*case_in(wine, tmp_path, "retire_one"), env={"BACKSTAIR_KEEP_FILES": "1"})
    assert sorted(name[-3:] for name in files()) == ["dll", "pdb"]
    for name in ("jit_999996_0123456789abcdef.txt", "jit_999996_0123456789abcde.dll",
                 "jit__0123456789abcdef.dll", "jit_999996_0123456789abcdef.dll.old"):
        (tmp_path / name).touch()
    kept = files()
    with wine.running(*case_in(wine, tmp_path, "killed")) as process:
        live = files() - kept
        # Its files as another machine's would look: they are in use, and no process has the number.
        for name in live:
            (tmp_path / re.sub(r"_\d+_", "_999996_", name)).hardlink_to(tmp_path / name)
        (tmp_path / "jit_999996_0123456789abcdef.pdb").touch()
        # An earlier process had the live one's number.
        for name in live:
            earlier = tmp_path / re.sub(r"[0-9a-f]{16}", "f" * 16, name)
            earlier.touch()
            os.utime(earlier, (1e9, 1e9))
        wine.run(*case_in(wine, tmp_path, "retire_one"))
        assert len(live) == 2 and live | kept <= files() and len(files() - kept) == 4
        process.stdin.close()
        process.wait(120)
    wine.run(*case_in(wine, tmp_path, "retire_one"))
    assert files() == kept


def test_dbghelp_reads_names_lines_and_locals(wine, objects, tmp_path):
    lines = wine.run("dll_debugging.exe", "object", wine.path(tmp_path),
                     wine.path(objects["jit"])).stdout.splitlines()
    source = wine.path(coff.PROGRAMS / "jit.c")
    inner = lines.index(f"frame inner {source} {coff.line_of('inner')}")
    outer = lines.index(f"frame outer {source} {coff.line_of('outer')}")
    assert inner == 0 and "local total 4 21" in lines[:outer]
    assert {"parameter seed 4 7", "local corner 8 7", "local factor 4 3", "local zeros 64 0",
            "result 163"} <= set(lines[outer:])

    pdb, = tmp_path.glob("*.pdb")
    listing = harness.run(harness.tool("llvm-pdbutil-19"), "pretty", "-native", "-injected-sources",
                          "-injected-source-content", pdb).stdout
    assert "Toy.natvis" in listing and "<AutoVisualizer/>" in listing and "stale" not in listing


def test_dbghelp_reads_a_jit_that_has_no_object(wine, tmp_path):
    lines = wine.run("dll_debugging.exe", "described", wine.path(tmp_path)).stdout.splitlines()
    assert lines == [r"frame relay C:\relay.toy 11", "result 7"]


def test_without_the_pdb_dbghelp_knows_nothing(wine, tmp_path):
    lines = wine.run("dll_debugging.exe", "described", wine.path(tmp_path),
                     env={"DELETE_PDB": "1"}).stdout.splitlines()
    assert lines == ["frame ?  0", "result 7"]


def test_hot_reload_replaces_the_image_and_its_files(wine, objects, tmp_path):
    output = wine.run("dll_debugging.exe", "reload", wine.path(tmp_path), wine.path(objects["jit"]),
                      wine.path(objects["changed"])).stdout
    assert output.splitlines() == ["results 163 205"] and not list(tmp_path.iterdir())


def test_winedbg_stops_at_a_line_before_and_after_a_reload(wine, objects, tmp_path):
    line = coff.line_of("outer") + 1
    # winedbg finds a line only in the module that it has stopped in.
    visit = ["cont", f'break "*jit.c":{line}', "cont", "info locals", "cont"]
    script = tmp_path / "script"
    script.write_text("\n".join(["break inner", "break reloaded", *visit, "break inner", *visit,
                                 "quit", ""]))
    output = wine.run("winedbg", "--file", wine.path(script),
                      wine.path(wine.built("dll_debugging.exe")), "reload", wine.path(tmp_path),
                      wine.path(objects["jit"]), wine.path(objects["changed"]), status=None).stdout
    modules = re.findall(rf"Stopped on breakpoint \d+ at \S+ outer\S* \[.*jit\.c:{line}\] in (\w+)",
                         output)
    assert len(modules) == len(set(modules)) == 2, output
    assert re.findall(r"int factor=(\w+)", output) == ["0x3", "0x5"]
    assert output.count("corner={x=0x7, y=0xe}") == 2
