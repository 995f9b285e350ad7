"""The two Debian packages, as dpkg installs them."""

import pathlib
import re

import pytest

from support.harness import BUILD, ROOT, run, tool
from support.users import (VERSION, Prefix, assert_main_job, assert_patchpoint, build_project,
                           compile_user, configure_project, llvm_source, user_source)

pytestmark = [pytest.mark.slow, pytest.mark.unsanitized]  # a sanitized library needs such a program


@pytest.fixture(scope="module")
def debs(tmp_path_factory):
    """The main package and LLVM's."""
    folder = tmp_path_factory.mktemp("deb")
    tool("dpkg-shlibdeps")
    run(tool("cpack"), "--config", BUILD / "CPackConfig.cmake", "-B", folder, timeout=500,
        umask=0o077)
    packages = sorted(folder.glob("*.deb"), reverse=True)
    assert [package.name for package in packages] == [
        f"{name}_{VERSION}_amd64.deb" for name in ("backstair", "backstair-llvm")]
    return packages


class System:
    """An empty root whose dpkg takes this machine's packages as installed, but for some."""

    def __init__(self, folder, without="backstair"):
        self.folder, self.root = folder, folder / "root"
        database = self.root / "var/lib/dpkg"
        (database / "info").mkdir(parents=True)
        (database / "info/format").write_text("1\n")
        installed = pathlib.Path("/var/lib/dpkg/status").read_text().split("\n\n")
        (database / "status").write_text("\n\n".join(
            entry for entry in installed if not re.match(f"Package: (backstair|{without})", entry)))
        # The packages' scripts run outside the root, and must leave the machine's cache alone.
        (folder / "ldconfig").write_text(f"#!/bin/sh\necho >> {folder}/ldconfig.calls\n")
        (folder / "ldconfig").chmod(0o755)

    def dpkg(self, *arguments, status=0):
        return run(tool("dpkg"), f"--root={self.root}", f"--log={self.folder}/dpkg.log",
                   "--force-not-root", "--force-script-chrootless", *arguments, status=status,
                   env={"PATH": f"{self.folder}:/usr/bin:/usr/sbin", "LC_ALL": "C"})

    def install(self, *packages):
        self.dpkg("--install", *packages)
        return Prefix(self.root / "usr")


def depends(package):
    return {item.split()[0]
            for item in run("dpkg-deb", "--field", package, "Depends").stdout.split(",")}


def test_control_files(debs):
    main, llvm = debs
    assert {"libc6", "libdw1", "libelf1", "libbpf1", "libzstd1"} <= depends(main)
    assert not [name for name in depends(main) if re.search("llvm|unwind|backstair|-dev$", name)]
    assert "backstair" in depends(llvm)
    for package, libraries in {main: ["", "-kernel", "-libdw"], llvm: ["-llvm"]}.items():
        owner = package.name.split("_")[0]
        assert run("dpkg-deb", "--info", package, "shlibs").stdout.splitlines() == [
            f"libbackstair{suffix} 1 {owner} (>= {VERSION})" for suffix in libraries]
        listed = run("dpkg-deb", "--contents", package).stdout
        assert f"./usr/share/doc/{owner}/copyright" in listed
        for line in listed.splitlines():
            assert re.match(r"(drwxr-xr-x|-rw-r--r--|-rwxr-xr-x|lrwxrwxrwx) root/root .* \./usr/",
                            line)


def test_the_main_package_works_without_llvm(debs, tmp_path):
    main, llvm = debs
    system = System(tmp_path, without="libllvm")
    prefix = system.install(main)
    assert (tmp_path / "ldconfig.calls").exists()
    assert prefix.lib == prefix.root / "lib/x86_64-linux-gnu"
    assert not [path for path in prefix.files()
                if re.search("llvm|lli", path.name) and "doc" not in path.parts]
    program = compile_user(tmp_path, "c", *prefix.flags("--cflags", "--libs", "backstair"))
    assert_main_job(program, prefix, env={"LD_LIBRARY_PATH": prefix.lib})

    found = f"-DCMAKE_PREFIX_PATH={prefix.root}"
    folder = build_project(tmp_path, "c", f"""
        find_package(backstair REQUIRED OPTIONAL_COMPONENTS llvm)
        if(backstair_llvm_FOUND OR backstair_LLVM_VERSION)
            message(FATAL_ERROR "wrong variables")
        endif()
        add_executable(shared {user_source(tmp_path, "c").name})
        target_link_libraries(shared backstair::backstair)
        """, found)
    assert_main_job(folder / "shared", prefix)
    assert "no component llvm" in " ".join(configure_project(
        tmp_path, "c", "find_package(backstair REQUIRED llvm)", found, status=1).stderr.split())
    assert "backstair-llvm depends on libllvm" in system.dpkg("--install", llvm, status=1).stderr


def test_both_packages(debs, tmp_path):
    system = System(tmp_path)
    prefix = system.install(*debs)
    prefix.assert_no_mention(ROOT, BUILD)
    for name in ("man/man1/backstair.1.gz", "man/man1/backstair-lli.1.gz",
                 "bash-completion/completions/backstair", "zsh/vendor-completions/_backstair",
                 "fish/vendor_completions.d/backstair.fish"):
        assert (prefix.root / "share" / name).is_file()
    prefix.assert_lli(tmp_path)
    run(tool("gcc"), llvm_source(tmp_path), *prefix.flags("--cflags", "--libs", "backstair-llvm"),
        "-o", tmp_path / "llvm_user")
    assert_patchpoint(tmp_path / "llvm_user", env={"LD_LIBRARY_PATH": prefix.lib})

    private = prefix.lib / "backstair/compat"
    assert {path.parent for path in prefix.root.rglob("libunwind*.so*")} == {private}
    loaded = run("ldd", private / "libunwind-x86_64.so.8").stdout
    for name in ("libunwind.so.8", "libbackstair.so.1"):
        found = pathlib.Path(re.search(rf"{name} => (.*) \(", loaded)[1])
        assert found.resolve().is_relative_to(prefix.root.resolve())

    system.dpkg("--purge", "backstair-llvm", "backstair")
    assert not prefix.root.exists()


def single_package(folder, files):
    """Like release 1.0's: the one package has the LLVM adapter's files too."""
    control = ("Package: backstair\nVersion: 1.0.0\nArchitecture: amd64\n"
               "Maintainer: The backstair project\nDescription: an earlier release\n")
    for name, text in {"DEBIAN/control": control, **dict.fromkeys(files, "old")}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (folder / "DEBIAN").chmod(0o755)
    run("dpkg-deb", "--build", folder)
    return folder.with_suffix(".deb")


def test_an_upgrade_from_the_single_package(debs, tmp_path):
    main, llvm = debs
    files = [f"usr/lib/x86_64-linux-gnu/libbackstair{suffix}.so.1" for suffix in ("", "-llvm")]
    system = System(tmp_path)
    system.dpkg("--install", single_package(tmp_path / "old", files))

    def still_old():
        return [(system.root / name).read_bytes() == b"old" for name in files]

    assert "breaks backstair" in system.dpkg("--install", llvm, status=1).stderr
    assert still_old() == [True, True]
    system.install(main, llvm).assert_lli(tmp_path)
    assert still_old() == [False, False]
