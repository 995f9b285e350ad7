"""The Windows package as a Visual Studio user has it, with clang-cl and Wine in its place."""

import json
import re
import zipfile

import pytest

from support.harness import ROOT, run, tool
from support.users import SOURCES, VERSION, configure_project
from support.wine import AS_CL, CLANG_CL

pytestmark = [pytest.mark.unsanitized(reason="the Windows build has no sanitizers"),
              pytest.mark.slow]

THROWN = ["unwound", "caught version 1", "unwound", "caught version 2"]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """The Debug configuration of one build, and then clang-cl's zip, in one folder."""
    folder = tmp_path_factory.mktemp("package")
    CLANG_CL.pack(folder / "packed")
    name = f"backstair-{VERSION}-windows-x86_64"
    AS_CL.install(folder / name)
    zipfile.ZipFile(folder / "packed" / f"{name}.zip").extractall(folder)
    return folder / name


@pytest.fixture(scope="module")
def programs(prefix, tmp_path_factory):
    """The package has no configuration named Release."""
    folder = tmp_path_factory.mktemp("user")
    configure_project(folder, "cpp", f"""
        enable_language(C)
        find_package(backstair 1 REQUIRED)
        set(sources {SOURCES}/windows_user.cpp {ROOT}/examples/crash_reporter/reporter.c)
        add_compile_options(/Z7)
        add_link_options(/debug $<$<CONFIG:Release>:/opt:ref,icf>)
        add_executable(shared ${{sources}})
        add_executable(static ${{sources}})
        set_target_properties(static PROPERTIES
                              MSVC_RUNTIME_LIBRARY MultiThreaded$<$<CONFIG:Debug>:Debug>)
        target_link_libraries(shared backstair::backstair dbghelp)
        target_link_libraries(static backstair::static dbghelp)
        """, "-GNinja Multi-Config", f"--toolchain={ROOT}/cmake/toolchains/clang-cl.cmake",
                      f"-Dbackstair_DIR={prefix}/lib/cmake/backstair")
    for configuration in ("Debug", "Release"):
        run(tool("cmake"), "--build", folder / "build", "--config", configuration, timeout=550)
    return folder / "build"


def test_each_file_has_a_name_of_its_own(prefix):
    assert {path.name for path in [*prefix.glob("bin/*"), *prefix.glob("lib/*.lib")]} == {
        "backstair.exe", "backstair-command.pdb",
        "backstair.dll", "backstair.pdb", "backstair.lib", "backstair-static.lib",
        "backstaird.dll", "backstaird.pdb", "backstaird.lib", "backstair-staticd.lib"}


@pytest.mark.parametrize("program, dlls", [
    ("Release/shared", ["backstair.dll"]), ("Debug/shared", ["backstaird.dll"]),
    ("Release/static", []), ("Debug/static", [])])
def test_a_program_reloads_and_throws(wine, prefix, programs, tmp_path, program, dlls):
    path = programs / f"{program}.exe"
    imports = run(tool("llvm-readobj-19"), "--coff-imports", path).stdout
    assert re.findall(r"Name: (backstair.*)", imports) == dlls
    done = wine.run(path, wine.path(tmp_path), env={"WINEPATH": wine.path(prefix / "bin")})
    assert done.stdout.splitlines() == THROWN and not list(tmp_path.iterdir())


def test_a_program_is_read_from_its_minidump(wine, prefix, programs, tmp_path):
    dump = wine.path(tmp_path / "crash.dmp")
    done = wine.run(programs / "Release/shared.exe", wine.path(tmp_path), dump, status=3,
                    env={"WINEPATH": wine.path(prefix / "bin")})
    assert done.stdout.splitlines() == THROWN
    report = wine.run(prefix / "bin/backstair.exe", "stack", dump, "--json", "--no-guess",
                      env={"WINEPATH": ""}).stdout
    [thread] = [thread for thread in json.loads(report)["threads"]
                if any(frame["jit"] for frame in thread["frames"])]
    frames = thread["frames"]
    assert [frame["function"] for frame in frames[:3]] == ["crash", "script", "main"]
    assert (frames[1]["file"], frames[1]["line"]) == ("script.toy", 2)
    assert frames[2]["file"].endswith("windows_user.cpp") and thread["stop"] == "end_of_stack"
