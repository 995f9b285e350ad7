"""Each way of depending on the library, from a folder outside the checkout."""

import os
import shutil
import zipfile

import pytest

from support.harness import BUILD, ROOT, run, tool
from support.users import (LIBRARIES, VERSION, Prefix, assert_main_job, assert_patchpoint,
                           assert_trace, build_project, compile_user, configure_project, dynamic,
                           llvm_source, user_source)
from support.wine import GCC, wine  # noqa: F401

pytestmark = pytest.mark.unsanitized  # a sanitized library needs a sanitized program


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Staged under DESTDIR for one prefix, and then moved to another."""
    folder = tmp_path_factory.mktemp("install")
    run(tool("cmake"), "--install", BUILD, "--prefix", "/opt/elsewhere",
        env={"DESTDIR": folder / "stage"})
    (folder / "stage/opt/elsewhere").rename(folder / "moved")
    assert [path.name for path in (folder / "stage").rglob("*")] == ["opt"]
    return Prefix(folder / "moved")


def test_libraries_are_versioned(prefix):
    for name in LIBRARIES:
        library = prefix.lib / f"lib{name}.so.1"
        assert os.readlink(library) == f"lib{name}.so.{VERSION}"
        assert dynamic(library, "SONAME") == [library.name]
    assert {path.name.split(".")[0][3:] for path in prefix.lib.glob("*.so*")} == set(LIBRARIES)


def test_every_header_is_installed(prefix):
    assert set(os.listdir(prefix.root / "include/backstair")) == set(
        os.listdir(ROOT / "include/backstair"))


@pytest.mark.parametrize("language", ["c", "cpp"])
@pytest.mark.parametrize("static", [False, True])
def test_pkg_config(prefix, tmp_path, language, static):
    flags = prefix.flags("--cflags", "--libs", *["--static"] * static, f"backstair = {VERSION}")
    program = compile_user(tmp_path, language, *flags, *["-static"] * static)
    assert ("libbackstair.so.1" in dynamic(program, "NEEDED")) != static
    assert_main_job(program, prefix, env={"LD_LIBRARY_PATH": prefix.lib})


@pytest.mark.parametrize("static", [False, True])
def test_pkg_config_of_the_adapters(prefix, tmp_path, static):
    flags = prefix.flags("--cflags", "--libs", *["--static"] * static, "backstair-libdw",
                         "backstair-kernel", ours_static=static)
    program = compile_user(tmp_path, "c", "-g", "-DWITH_ADAPTERS", *flags)
    assert sum("backstair" in name for name in dynamic(program, "NEEDED")) == (0 if static else 3)
    assert_main_job(program, prefix, lines=True, env={"LD_LIBRARY_PATH": prefix.lib})


@pytest.mark.parametrize("static", [False, True])
def test_pkg_config_of_the_llvm_adapter(prefix, tmp_path, static):
    flags = prefix.flags("--cflags", "--libs", *["--static"] * static, "backstair-llvm",
                         ours_static=static)
    run(tool("gcc"), llvm_source(tmp_path), *flags, "-o", tmp_path / "llvm_user")
    [config] = prefix.flags("--variable=llvm_config", "backstair-llvm")
    assert prefix.flags("--variable=llvm_version", "backstair-llvm") == [
        run(config, "--version").stdout.split(".")[0]]
    assert_patchpoint(tmp_path / "llvm_user", env={"LD_LIBRARY_PATH": prefix.lib})


@pytest.mark.parametrize("language", ["c", "cpp"])
def test_find_package(prefix, tmp_path, language):
    """The project enables that one language."""
    source = user_source(tmp_path, language).name
    folder = build_project(tmp_path, language, f"""
        find_package(backstair 1.0 REQUIRED COMPONENTS kernel libdw llvm OPTIONAL_COMPONENTS none)
        if(backstair_none_FOUND OR NOT backstair_llvm_FOUND OR backstair_LLVM_VERSION LESS 14)
            message(FATAL_ERROR "wrong variables")
        endif()
        foreach(name shared static adapters static_adapters)
            add_executable(${{name}} {source})
        endforeach()
        target_link_libraries(shared backstair::backstair)
        target_link_libraries(static backstair::static)
        target_link_libraries(adapters backstair::kernel backstair::libdw)
        target_link_libraries(static_adapters backstair::kernel_static backstair::libdw_static)
        target_compile_definitions(adapters PRIVATE WITH_ADAPTERS)
        target_compile_definitions(static_adapters PRIVATE WITH_ADAPTERS)
        """, f"-DCMAKE_PREFIX_PATH={prefix.root}")
    for name, shared in {"shared": 1, "static": 0, "adapters": 3, "static_adapters": 0}.items():
        assert sum("backstair" in needed for needed in dynamic(folder / name, "NEEDED")) == shared
        assert_main_job(folder / name, prefix)


def test_find_package_brings_llvm(prefix, tmp_path):
    folder = build_project(tmp_path, "c", f"""
        find_package(backstair REQUIRED COMPONENTS llvm)
        add_executable(llvm_user {llvm_source(tmp_path).name})
        target_link_libraries(llvm_user backstair::llvm)
        """, f"-DCMAKE_PREFIX_PATH={prefix.root}")
    assert_patchpoint(folder / "llvm_user")


@pytest.mark.parametrize("request_, complaint", [
    ("2", 'compatible with requested version "2"'),
    ("1.999", 'compatible with requested version "1.999"'),
    ("COMPONENTS none", "no component none")])
def test_find_package_refuses(prefix, tmp_path, request_, complaint):
    done = configure_project(tmp_path, "c", f"find_package(backstair {request_} REQUIRED)",
                             f"-DCMAKE_PREFIX_PATH={prefix.root}", status=1)
    assert complaint in " ".join(done.stderr.split())


def test_installed_lli(prefix, tmp_path):
    prefix.assert_lli(tmp_path)


def test_nothing_refers_to_the_build(prefix, tmp_path):
    """This build has debug sections, whose job is to name the sources."""
    copy = Prefix(shutil.copytree(prefix.root, tmp_path / "copy", symlinks=True))
    run(tool("strip"), "--strip-debug", *(path for path in copy.files()
                                          if path.read_bytes()[:4] in (b"\177ELF", b"!<ar")))
    copy.assert_no_mention(ROOT, BUILD)


@pytest.mark.slow
def test_windows_zip(wine, tmp_path):  # noqa: F811
    GCC.pack(tmp_path / "packed")
    name = f"backstair-{VERSION}-windows-x86_64"
    zipfile.ZipFile(tmp_path / "packed" / f"{name}.zip").extractall(tmp_path)
    prefix = Prefix(tmp_path / name)
    prefix.assert_no_mention(ROOT)
    assert not (prefix.root / "include/backstair/kernel.h").exists()

    source, toolchain = user_source(tmp_path, "c"), ROOT / "cmake/toolchains/mingw.cmake"
    folder = build_project(tmp_path, "c", f"""
        find_package(backstair 1 REQUIRED)
        add_executable(shared {source.name})
        add_executable(static {source.name})
        target_link_libraries(shared backstair::backstair)
        target_link_libraries(static backstair::static)
        """, f"--toolchain={toolchain}", f"-Dbackstair_DIR={prefix.lib}/cmake/backstair")
    path = {"WINEPATH": wine.path(prefix.root / "bin")}
    assert_trace(wine.run(folder / "static.exe", env={"WINEPATH": ""}).stdout.splitlines())
    assert_trace(wine.run(folder / "shared.exe", env=path).stdout.splitlines())
    assert wine.run(folder / "shared.exe", env={"WINEPATH": ""}, status=None).returncode
    version = wine.run(prefix.root / "bin/backstair.exe", "--version", env={"WINEPATH": ""})
    assert version.stdout.split() == ["backstair", VERSION]
