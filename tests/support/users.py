"""A user's programs and projects outside the checkout, and the jobs that they must do."""

import json
import pathlib
import re
import shutil

from support.harness import ROOT, run, running, tool

VERSION = re.search(r'BKS_VERSION "(.*)"', (ROOT / "include/backstair/base.h").read_text())[1]
LIBRARIES = ["backstair", "backstair-gdb", "backstair-kernel", "backstair-libdw", "backstair-llvm"]
SOURCES = ROOT / "tests/install/user"
STACK = ["report", "generated", "main"]


def dynamic(path, tag):
    """The values of one tag in an ELF file's dynamic section."""
    return re.findall(rf"\({tag}\).*\[(.*)\]", run(tool("readelf"), "-d", path).stdout)


class Prefix:
    def __init__(self, root):
        self.root = root
        [self.lib] = [file.parents[1] for file in root.glob("lib*/**/backstair.pc")]

    def files(self):
        return [path for path in self.root.rglob("*") if path.is_file() and not path.is_symlink()]

    def flags(self, *arguments, ours_static=False):
        words = run(tool("pkg-config"), *arguments,
                    env={"PKG_CONFIG_LIBDIR": self.lib / "pkgconfig", "PKG_CONFIG_PATH": ""})
        return [f"-l:lib{word[2:]}.a" if ours_static and word.startswith("-lbackstair") else word
                for word in words.stdout.split()]

    def assert_no_mention(self, *folders):
        """A checkout such as /src also ends other paths, so a mention must not follow a name."""
        names = b"|".join(re.escape(bytes(folder)) for folder in folders)
        mention = re.compile(rb"(?:%s)/" % names)
        for path in self.files():
            data = b"" if "doc" in path.relative_to(self.root).parts else path.read_bytes()
            for found in mention.finditer(data):
                assert re.fullmatch(rb"[a-z0-9.]", data[found.start() - 1:found.start()]), path
        for path in self.root.rglob("*"):
            assert path.exists() and path.resolve().is_relative_to(self.root.resolve()), path

    def assert_lli(self, folder):
        """The demo's patchpoint, from inside backstair-lli and from outside it."""
        run(tool("clang-14"), "-O1", "-c", "-emit-llvm", f"-I{self.root}/include",
            shutil.copy(ROOT / "examples/llvm/demo.c", folder), "-o", folder / "demo.bc")
        with running(self.root / "bin/backstair-lli", folder / "demo.bc", ready="waiting") as lli:
            found = re.search(r"patchpoint 42 is at (\w+) \(compare\+", "\n".join(lli.lines))
            [record] = self.ask("stackmap", lli.pid)["records"]
            assert (record["id"], record["address"]) == ("42", found[1])
            [thread] = self.ask("stack", lli.pid, "--no-lines")["threads"]
        assert thread["stop"] == "end_of_stack"
        generated = [frame["function"] for frame in thread["frames"] if frame["jit"]]
        assert generated == ["inspect", "compare", "main"]

    def ask(self, *arguments):
        return json.loads(run(self.root / "bin/backstair", *arguments, "--json").stdout)


def user_source(folder, language):
    """`language` is "c" or "cpp"."""
    return pathlib.Path(shutil.copy(SOURCES / "user.c", folder / f"user.{language}"))


def llvm_source(folder):
    return pathlib.Path(shutil.copy(SOURCES / "llvm_user.c", folder))


def compile_user(folder, language, *flags):
    run(tool("gcc" if language == "c" else "g++"), "-Wall", "-Werror",
        user_source(folder, language), *flags, "-o", folder / "user")
    return folder / "user"


def configure_project(folder, language, body, *options, status=0):
    (folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.21)\n"
        f"project(user {'C' if language == 'c' else 'CXX'})\n{body}\n")
    return run(tool("cmake"), "-S", folder, "-B", folder / "build", *options, status=status,
               env={"CMAKE_GENERATOR": "Ninja"})


def build_project(folder, language, body, *options):
    configure_project(folder, language, body, *options)
    run(tool("ninja"), "-C", folder / "build", timeout=550)
    return folder / "build"


def assert_trace(printed, lines=False):
    assert [line.split()[0] for line in printed[:3]] == STACK
    assert printed[-1].split() == ["ready", "end_of_stack", VERSION]
    assert not lines or printed[0].split() == ["report", "line"]


def assert_main_job(program, prefix=None, lines=False, env=None):
    """Runs user.c, and reads it from outside too if there is an installed command."""
    with running(program, env=env, cwd=program.parent) as process:
        assert_trace(process.lines, lines)
        if not prefix:
            return
        [thread] = prefix.ask("stack", process.pid, "--no-lines")["threads"]
    frames = thread["frames"][-len(process.lines[:-1]):]
    assert [(frame["function"], frame["jit"]) for frame in frames[:3]] == [
        (name, name == "generated") for name in STACK]
    assert thread["stop"] == "end_of_stack" and not any(frame["guessed"] for frame in frames)


def assert_patchpoint(program, env=None):
    done = run(program, env=env)
    assert done.stdout == "patchpoint 42 in holder has the live value 1972\n"
    assert re.findall(r"#\d+ +\w+ +(\w+)", done.stderr)[:3] == ["reached", "holder", "main"]
