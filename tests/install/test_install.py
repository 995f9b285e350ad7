"""Each way of depending on the library, from a folder outside the checkout."""

import re

import pytest

from support.harness import BUILD, ROOT, run, tool

pytestmark = pytest.mark.unsanitized  # a sanitized library needs a sanitized program

PROJECT = """
cmake_minimum_required(VERSION 3.21)
project(user C)
%s
add_executable(user user.c)
target_link_libraries(user PRIVATE %s)
"""


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    run(tool("cmake"), "--install", BUILD, "--prefix", folder)
    return folder


@pytest.fixture
def source(tmp_path):
    """The first program of the manual's page on walking stacks."""
    text = re.search(r"```c\n(.*?)```", (ROOT / "docs/walking.md").read_text(), re.S)[1]
    (tmp_path / "user.c").write_text(text)
    return tmp_path / "user.c"


def assert_whole_trace(program, **options):
    assert re.search(r"^[4-9] frames, end_of_stack$", run(program, **options).stdout, re.M)


def build_project(source, preamble, target, *options):
    folder = source.parent
    (folder / "CMakeLists.txt").write_text(PROJECT % (preamble, target))
    run(tool("cmake"), "-S", folder, "-B", folder / "build", "-GNinja", *options)
    run(tool("ninja"), "-C", folder / "build", "user", timeout=600)
    return folder / "build" / "user"


@pytest.mark.parametrize("compiler, language", [("gcc", "c"), ("g++", "c++")])
def test_pkg_config(prefix, source, compiler, language):
    [folder] = [file.parent for file in prefix.glob("lib*/**/backstair.pc")]
    flags = run(tool("pkg-config"), "--cflags", "--libs", "backstair",
                env={"PKG_CONFIG_PATH": folder}).stdout.split()
    headers = [f"-include{header}" for header in sorted(prefix.glob("include/backstair/*.h"))]
    run(tool(compiler), "-Wall", "-Werror", *headers, "-x", language, source, *flags,
        "-o", source.parent / "user")
    assert_whole_trace(source.parent / "user", env={"LD_LIBRARY_PATH": folder.parent})


@pytest.mark.parametrize("target", ["backstair::backstair", "backstair::static"])
def test_find_package(prefix, source, target):
    assert_whole_trace(build_project(source, "find_package(backstair REQUIRED)", target,
                                     f"-DCMAKE_PREFIX_PATH={prefix}"))


@pytest.mark.slow
def test_fetch_content_builds_the_core_alone(source):
    preamble = (f"include(FetchContent)\nFetchContent_Declare(backstair SOURCE_DIR {ROOT})\n"
                "FetchContent_MakeAvailable(backstair)")
    program = build_project(source, preamble, "backstair::backstair")
    assert_whole_trace(program)
    targets = run(tool("ninja"), "-C", program.parent, "-t", "targets", "all").stdout
    assert "backstair_shared" in targets and not re.search("backstair_command|/tests/", targets)


def test_installed_command_finds_its_libraries(prefix):
    assert run(prefix / "bin" / "backstair", "--version").stdout.startswith("backstair")
