"""The routes that compile the library themselves."""

import os
import re
import shutil

import pytest

from support.harness import ROOT, run, tool
from support.users import (Prefix, assert_main_job, assert_patchpoint, build_project, compile_user,
                           configure_project, dynamic, llvm_source, user_source)

# They make their own builds, so a second run would repeat the first.
pytestmark = [pytest.mark.unsanitized, pytest.mark.slow]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a git repository with the tag "release"."""
    folder = tmp_path_factory.mktemp("sources") / "backstair"

    def left_out(parent, names):
        return [name for name in names if name in (".git", "__pycache__")
                or (parent == str(ROOT) and name.startswith("build"))]
    shutil.copytree(ROOT, folder, ignore=left_out, symlinks=True)
    alone = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": 1}
    for command in ("init", "add .", "commit -m release", "tag release"):
        run(tool("git"), "-c", "user.name=test", "-c", "user.email=", *command.split(), cwd=folder,
            env=alone)
    return folder


def test_fetch_content(repository, tmp_path):
    """From a C++ project, which then asks for the LLVM adapter too."""
    source = user_source(tmp_path, "cpp").name
    project = f"""
        include(FetchContent)
        FetchContent_Declare(backstair GIT_REPOSITORY {repository.as_uri()} GIT_TAG release)
        FetchContent_MakeAvailable(backstair)
        add_executable(shared {source})
        add_executable(static {source})
        target_link_libraries(shared backstair::backstair)
        target_link_libraries(static backstair::static)
        install(TARGETS static)
        """
    folder = build_project(tmp_path, "cpp", project)
    assert_main_job(folder / "shared")
    assert_main_job(folder / "static")
    ours = folder / "_deps/backstair-build"
    assert {path.name.split(".")[0] for path in ours.glob("[bl]i[nb]/**/*")} == {
        "libbackstair", "libbackstair-gdb"}
    assert not {"adapters", "examples", "tests", "tools"} & set(os.listdir(ours))
    run(tool("cmake"), "--install", folder, "--prefix", tmp_path / "prefix")
    assert [path.name for path in (tmp_path / "prefix").rglob("*")] == ["bin", "static"]

    build_project(tmp_path, "cpp", f"""
        set(BKS_BUILD_ADAPTERS llvm)
        {project}
        enable_language(C)
        add_executable(llvm_user {llvm_source(tmp_path).name})
        target_link_libraries(llvm_user backstair::llvm)
        """)
    assert_patchpoint(folder / "llvm_user")
    assert os.listdir(ours / "adapters") == ["llvm"]


@pytest.fixture
def bare(tmp_path):
    """An environment whose PATH has a C toolchain, make and CMake, and CMake's options that hide
    the system's other programs and its libraries."""
    folder = tmp_path / "path"
    folder.mkdir()
    for name in ("cc", "as", "ld", "ar", "ranlib", "make", "uname", "cmake"):
        (folder / name).symlink_to(tool(name))
    hidden = tmp_path / "hidden.cmake"
    hidden.write_text("set(CMAKE_FIND_USE_CMAKE_SYSTEM_PATH OFF)\n")
    return [tool("env"), "-i", f"PATH={folder}", f"CMAKE_TOOLCHAIN_FILE={hidden}"]


def test_a_c_compiler_and_cmake_are_enough(repository, bare, tmp_path):
    source = shutil.copytree(repository, tmp_path / "a folder", symlinks=True)
    # Optimizing would triple the time, and every other build of the tests does it.
    printed = run(*bare, "cmake", "-S", ".", "-B", "build", "-DCMAKE_BUILD_TYPE=Release",
                  "-DCMAKE_C_FLAGS_RELEASE=-DNDEBUG", cwd=source).stdout
    run(*bare, "cmake", "--build", "build", cwd=source, timeout=550)
    off = dict(re.findall(r"^-- backstair: off  (.*) \(needs (.*)\)$", printed, re.M))
    assert "libdw-dev" in off["DWARF lines and inlined calls"]
    assert "libbpf-dev" in off["kernel dumps"] and "llvm" in off["LLVM adapter"]
    assert "-- backstair: on   the libunwind stand-in" in printed
    assert "CMAKE_CXX_COMPILER:" not in (source / "build/CMakeCache.txt").read_text()
    for name in ("bin/backstair", "lib/libbackstair.so", "lib/libbackstair.a",
                 "lib/backstair/compat/libunwind.so.8"):
        assert (source / "build" / name).exists()

    # The compiler still sees all of /usr/include, so ask whose headers it used.
    headers = {os.path.realpath(word) for file in (source / "build").rglob("*.o.d")
               for word in file.read_text().split() if word.startswith("/usr/include/")}
    owners = {line.split(":")[0] for line in run(tool("dpkg"), "-S", *headers).stdout.splitlines()}
    assert owners == {"libc6-dev", "linux-libc-dev"}

    run(*bare, "cmake", "--install", "build", "--prefix", tmp_path / "prefix", cwd=source)
    shutil.rmtree(source)
    prefix = Prefix(tmp_path / "prefix")
    prefix.assert_no_mention(source)
    assert not list(prefix.root.rglob("*llvm.[hp]*"))
    assert set(dynamic(prefix.lib / "libbackstair.so", "NEEDED")) <= {
        "libc.so.6", "ld-linux-x86-64.so.2"}
    program = compile_user(tmp_path, "c", *prefix.flags("--cflags", "--libs", "backstair"))
    assert_main_job(program, prefix, env={"LD_LIBRARY_PATH": prefix.lib})


@pytest.mark.parametrize("adapter, complaint", [
    ("libdw", "names libdw, which cannot be built here"), ("lvm", "a list of kernel, libdw")])
def test_a_required_adapter_is_not_dropped(tmp_path, adapter, complaint):
    done = configure_project(tmp_path, "c", f'add_subdirectory("{ROOT}" backstair)',
                             f"-DBKS_BUILD_ADAPTERS={adapter}", "-DBKS_dw_LIBRARY=", status=1)
    assert complaint in " ".join(done.stderr.split())
