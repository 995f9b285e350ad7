"""Cross-builds the tree for Windows and runs its programs under Wine.

Tests take the `wine` fixture:

    wine.run("program.exe", "argument", status=0)

A bare name stands for a target of the cross build, which is built on first use. That is gcc's
build, and in a test marked with EACH_BUILD then clang-cl's."""

import contextlib
import fcntl
import os
import pathlib
import shutil
import subprocess

import pytest

from support import harness

HOME = harness.CACHE / "windows"
PREFIX = HOME / "prefix"
ENVIRONMENT = {
    "WINEPREFIX": str(PREFIX),
    "WINEARCH": "win64",
    "WINEDEBUG": "-all,err+virtual",
    "WINEDLLOVERRIDES": "mscoree,mshtml=;winemenubuilder.exe=d",
    "DISPLAY": "",
    "WAYLAND_DISPLAY": "",
    "LC_ALL": "C.UTF-8",
}


@contextlib.contextmanager
def _locked(name, kind=fcntl.LOCK_EX):
    HOME.mkdir(parents=True, exist_ok=True)
    with open(HOME / f"{name}.lock", "w") as file:
        fcntl.flock(file, kind)
        yield file


class CrossBuild:
    """The tree built with one of the files in cmake/toolchains."""

    def __init__(self, toolchain, *options, name=None, configuration=""):
        """`configuration` is for a generator that has several."""
        self.toolchain, self.options, self.name = toolchain, options, name or toolchain
        self.configuration = configuration
        self.folder = HOME / self.name
        self._fresh = {}

    def _configure(self):
        harness.tool("x86_64-w64-mingw32-g++")
        launchers = [f"-DCMAKE_{language}_COMPILER_LAUNCHER=ccache" for language in ("C", "CXX")]
        harness.run(harness.tool("cmake"), "-S", harness.ROOT, "-B", self.folder,
                    "-G", "Ninja Multi-Config" if self.configuration else "Ninja",
                    "--toolchain", harness.ROOT / f"cmake/toolchains/{self.toolchain}.cmake",
                    "-DCMAKE_BUILD_TYPE=RelWithDebInfo", "-DBKS_BUILD_TESTS=ON", "-DBKS_WERROR=ON",
                    "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON",
                    *(launchers if shutil.which("ccache") else []), *self.options)

    def built(self, name):
        """The path of a program or DLL, by its file's name, brought up to date."""
        if name not in self._fresh:
            with _locked(self.name):
                if not (self.folder / "build.ninja").exists():
                    self._configure()
                ninja = [harness.tool("ninja"), "-C", self.folder]
                harness.run(*ninja, "build.ninja")
                listing = harness.run(*ninja, "-t", "targets", "all").stdout
                paths = [pathlib.Path(folder, self.configuration, name)
                         for folder in ("bin", "tests/bin")]
                paths = [path for path in paths if f"\n{path}:" in listing]
                if not paths:
                    harness.missing(f"{name} (no target of the {self.name} build)")
                harness.run(*ninja, "-j", os.cpu_count(), paths[0], timeout=550)
            self._fresh[name] = self.folder / paths[0]
        return self._fresh[name]

    def static_library(self):
        """Its path, once a program that links it has been built."""
        [path] = [*self.folder.glob("lib/libbackstair.a"), *self.folder.glob("lib/*r-static.lib")]
        return path

    def install(self, prefix):
        """Builds every target, and installs what is to be installed."""
        self.built("backstair.exe")
        with _locked(self.name):
            harness.run(harness.tool("ninja"), "-C", self.folder, timeout=550)
            harness.run(harness.tool("cmake"), "--install", self.folder, "--prefix", prefix,
                        "--config", self.configuration or "RelWithDebInfo")

    def pack(self, folder):
        """Has CPack write its package in `folder`."""
        self.built("backstair.exe")
        with _locked(self.name):
            harness.run(harness.tool("ninja"), "-C", self.folder, "backstair_static", timeout=550)
            harness.run(harness.tool("cpack"), "--config", self.folder / "CPackConfig.cmake",
                        "-B", folder)


GCC = CrossBuild("mingw")
CLANG = CrossBuild("mingw-clang", "-DCMAKE_C_FLAGS_RELWITHDEBINFO=-O1 -gdwarf-4")
# Its DLL is linked as in a Release build, without what nothing refers to.
CLANG_CL = CrossBuild("clang-cl", "-DCMAKE_SHARED_LINKER_FLAGS_RELWITHDEBINFO=/debug /opt:ref,icf")
# As Visual Studio would build it: by cl, with a generator of several configurations.
CL = harness.ROOT / "tests/windows/cl"
AS_CL = CrossBuild("clang-cl", f"-DCMAKE_C_COMPILER={CL}", "-DBKS_BUILD_TESTS=OFF",
                   "-DCMAKE_CONFIGURATION_TYPES=Debug", name="as-cl", configuration="Debug")
EACH_BUILD = pytest.mark.parametrize(
    "wine", [GCC, CLANG_CL, pytest.param(CLANG, marks=pytest.mark.long)],
    ids=["gcc", "clang_cl", "clang"], indirect=True, scope="module")


def windows_path(path):
    """How a Windows program names a file of the host."""
    return "Z:" + str(pathlib.Path(path).resolve()).replace("/", "\\")


class Wine:
    prefix = PREFIX
    system32 = PREFIX / "drive_c/windows/system32"
    path = staticmethod(windows_path)

    def __init__(self, build):
        self.build, self.built = build, build.built

    def _command(self, program):
        if isinstance(program, str) and program.endswith(".exe") and "/" not in program:
            program = self.built(program)
        return harness.tool("wine"), program

    def environment(self, extra=None):
        return {**ENVIRONMENT, "WINEPATH": windows_path(self.build.folder / "bin"),
                **(extra or {})}

    def run(self, program, *arguments, env=None, **options):
        """Like harness.run(). `program` is a target's file name, a path, or a program of Wine's
        own without its ".exe"."""
        return harness.run(*self._command(program), *arguments, env=self.environment(env),
                           **options)

    def running(self, program, *arguments, env=None, **options):
        """Like harness.running(). Its lines keep their carriage returns."""
        return harness.running(*self._command(program), *arguments, env=self.environment(env),
                               **options)


def _quietly(*command):
    """Wine's services inherit these streams, and would hold a pipe open."""
    return subprocess.run(command, env={**os.environ, **ENVIRONMENT}, stdin=subprocess.DEVNULL,
                          stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
                          timeout=550).returncode


def _start(loader, server):
    ready = PREFIX / "ready"
    PREFIX.mkdir(exist_ok=True)
    _quietly(server, "-p600")  # fails if another session has started it
    if ready.exists():
        assert _quietly(loader, "cmd", "/c", "exit") == 0, "Wine does not start"
        return
    assert _quietly(loader, "wineboot", "--init") == 0, "Wine cannot make a prefix"
    # A crash then ends its program at once, where it would start a debugger.
    _quietly(loader, "reg", "delete", r"HKLM\Software\Microsoft\Windows NT\CurrentVersion\AeDebug",
             "/f")
    ready.touch()


@pytest.fixture(scope="session")
def wine_server():
    """A private prefix. The last session to leave it stops its server."""
    loader, server = harness.tool("wine"), harness.tool("wineserver")
    with _locked("users", fcntl.LOCK_SH) as users:
        with _locked("server"):
            _start(loader, server)
        yield
        with _locked("server"):
            fcntl.flock(users, fcntl.LOCK_UN)
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _quietly(server, "-k")
                _quietly(server, "-w")
                fcntl.flock(users, fcntl.LOCK_UN)


@pytest.fixture(scope="session")
def wine(wine_server, request):
    return Wine(getattr(request, "param", GCC))
