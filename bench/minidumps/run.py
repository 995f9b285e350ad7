#!/usr/bin/env python3
"""Measures the search across missing images, and prints the table in Markdown.

Each program is dumped at many moments. With all files at hand, the tables give each thread's true
frames. The system's libraries are then withheld, and only the frames past the first of theirs
count. Stacks that are alike count once. All that it makes is kept in build-cache/minidump-bench.

The subjects in the docs' first table show how the search does on dumps that it has not seen, so do
not tune it on those.
"""

import argparse
import collections
import itertools
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import linux

HERE = Path(__file__).resolve().parent
CACHE = HERE.parents[1] / "build-cache/minidump-bench"
PROGRAMS, PREFIX = CACHE / "programs", CACHE / "prefix"
SYSTEM32 = PREFIX / "drive_c/windows/system32"
PACKAGES = ["python=3.11", "tk=8.6", "openssl=3", "nodejs=22"]
FOLDERS = [PROGRAMS, PROGRAMS / "DLLs", PROGRAMS / "Library/bin"]
RUNTIME = re.compile(r"ucrtbase|vcruntime|msvcp|api-ms-")
WINE = {"WINEPREFIX": str(PREFIX), "WINEDEBUG": "-all", "NODE_SKIP_PLATFORM_CHECK": "1",
        "WINEPATH": ";".join(f"Z:{folder}" for folder in FOLDERS),
        # Microsoft's own C runtime comes with the programs.
        "WINEDLLOVERRIDES": "mscoree,mshtml=;winemenubuilder.exe=d;ucrtbase,vcruntime140=n,b"}


class Subject(NamedTuple):
    name: str
    title: str
    command: str  # {} stands for the folder of workloads
    compiler: str = ""  # in place of a command: what builds callbacks.cpp


MINGW = "x86_64-w64-mingw32"
MICROSOFT_ABI = ("clang++-19 --target=x86_64-pc-windows-msvc -fuse-ld=lld -nostdlib "
                 "-fno-threadsafe-statics -mno-stack-arg-probe "
                 "-Wl,/entry:main,/debug:symtab,/subsystem:console")


def callbacks(system: str, name: str, title: str, compiler: str, level: str) -> Subject:
    """One whose name has "bare" in it loses its tables along with the system's libraries."""
    prefix = "Linux, no tables: " if "bare" in name else "Linux: " * (system == "linux")
    return Subject(f"{system}-callbacks-{name}{level}", f"{prefix}callbacks, by {title} `{level}`",
                   "", f"{compiler} {level}")


SUBJECTS = [
    Subject("windows-python", "Python 3.11 with SQLite and OpenSSL, by MSVC",
            "python.exe {}/mixed.py"),
    Subject("windows-node", "Node.js 22, by MSVC", "node.exe --jitless {}/files.js"),
    Subject("windows-tcl", "Tcl 8.6, by MSVC", "tclsh.exe {}/files.tcl"),
    Subject("windows-cmd", "Wine's `cmd`, by gcc", "cmd.exe /c {}/files.cmd"),
    Subject("linux-python", "Linux: Python 3.11, by gcc", "/usr/bin/python3 {}/mixed.py"),
    Subject("linux-node", "Linux: Node.js, by gcc", "node --jitless --no-expose-wasm {}/files.js"),
    Subject("windows-openssl", "OpenSSL's `speed`, by MSVC", "openssl.exe speed rsa512 ecdsap256"),
    Subject("linux-perl", "Linux: Perl, by gcc", "perl {}/files.pl"),
    Subject("linux-cmake", "Linux: CMake, by g++", "cmake -P {}/files.cmake"),
    callbacks("windows", "gcc", "g++", f"{MINGW}-g++ -static", "-O2"),
    callbacks("windows", "gcc", "g++", f"{MINGW}-g++ -static", "-O0"),
    callbacks("windows", "clang", "clang for Microsoft's ABI", MICROSOFT_ABI, "-O2"),
    callbacks("windows", "clang", "clang for Microsoft's ABI", MICROSOFT_ABI, "-Os"),
    callbacks("linux", "gcc", "g++", "g++", "-O2"),
    callbacks("linux", "clang", "clang", "clang++-19", "-O1"),
    callbacks("linux", "bare", "clang with frame pointers", "clang++-19 -fno-omit-frame-pointer",
              "-O2"),
    callbacks("linux", "bare-gcc", "g++", "g++", "-O2")]


def install() -> None:
    """`own` holds all of the programs' files but the C runtime's."""
    if not PROGRAMS.exists():
        subprocess.run(["micromamba", "create", "-qy", "-p", PROGRAMS, "--platform", "win-64", "-c",
                        "conda-forge", *PACKAGES], env={**os.environ, "CONDA_OVERRIDE_WIN": "10"},
                       check=True)
    own = CACHE / "own"
    own.mkdir(exist_ok=True)
    for file in [SYSTEM32 / "cmd.exe", *(file for folder in FOLDERS for file in folder.iterdir())]:
        if not RUNTIME.match(file.name) and not (own / file.name).is_symlink():
            (own / file.name).symlink_to(file)


def build(subject: Subject) -> Path:
    """Beside Microsoft's C runtime, so that it loads that."""
    program = PROGRAMS / f"{subject.name}.exe"
    libraries = []
    if subject.compiler.startswith(MICROSOFT_ABI):
        subprocess.run(["llvm-dlltool-19", "-m", "i386:x86-64", "-l", CACHE / "vcruntime.lib", "-d",
                        HERE / "workloads/vcruntime140.def"], check=True)
        libraries = [f"-Wl,{CACHE}/vcruntime.lib",
                     *(f"-Wl,/usr/{MINGW}/lib/lib{name}.a" for name in ("kernel32", "ucrt"))]
    subprocess.run([*subject.compiler.split(), HERE / "workloads/callbacks.cpp", *libraries, "-o",
                    program], check=True)
    if "bare" in subject.name:
        subprocess.run(["objcopy", "-R.eh_frame", "-R.eh_frame_hdr", program, f"{program}.bare"],
                       check=True)
    install()
    return program


def sample(subject: Subject, sampler: Path, count: int) -> Path:
    folder = CACHE / subject.name
    if folder.exists():
        return folder
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        work = Path(name)
        (work / "dumps").mkdir()
        command = str(build(subject)) if subject.compiler else subject.command
        if subject.name.startswith("linux"):
            linux.sample(command.format(HERE / "workloads").split(), work, work / "dumps", count)
        else:
            command = command.format(f"Z:{HERE}/workloads").replace("/", "\\")
            subprocess.run(["wine", sampler.resolve(), "dumps", str(count), "20",
                            command.replace(" \\c ", " /c ")],
                           cwd=work, env={**os.environ, **WINE}, stdin=subprocess.DEVNULL,
                           stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
        shutil.move(work / "dumps", folder)
    return folder


def walk(backstair: Path, dump: Path, folders: list[Path], *options: str) -> list[Any]:
    search = [f"--search={folder}" for folder in folders]
    output = subprocess.run([backstair, "stack", dump, "--raw", "--json", *search, *options],
                            stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, check=True).stdout
    return list(json.loads(output)["threads"])


def is_own(frame: Any) -> bool:
    module: str = frame.get("module", "")
    if module.startswith(("/", "[")):
        return module.startswith("/") and not linux.SYSTEM_LIBRARY.search(module)
    return (CACHE / "own" / module).exists()


def judge(backstair: Path, folder: Path, is_verbose: bool) -> "collections.Counter[str]":
    counts: collections.Counter[str] = collections.Counter()
    seen = set()
    for dump in sorted(folder.glob("*.dmp")):
        truths = []
        for truth in walk(backstair, dump, [CACHE / "own", *FOLDERS, SYSTEM32], "--no-guess"):
            outer = tuple(frame["pc"] for frame in itertools.dropwhile(is_own, truth["frames"]))
            if truth["stop"] == "end_of_stack" and outer not in seen:
                seen.add(outer)
                truths.append(truth)
        if not truths:
            continue
        twin = dump.with_suffix(".withheld")
        guesses = walk(backstair, twin if twin.exists() else dump, [CACHE / "own"],
                       *(f"--thread={truth['id']}" for truth in truths))
        for truth, guess in zip(truths, guesses):
            true = [frame["pc"] for frame in truth["frames"]]
            shown = [frame["pc"] for frame in guess["frames"] if frame["guessed"]]
            past = truth["frames"][len(guess["frames"]) - len(shown):]
            own = collections.Counter(frame["pc"] for frame in past if is_own(frame))
            lost = (own - collections.Counter(shown)).total()
            false = (collections.Counter(shown) - collections.Counter(true)).total()
            counts.update(stacks=1, own=own.total(), lost=lost, shown=len(shown), false=false,
                          exact=not lost and not false)
            if is_verbose and (lost or false):
                print(f"{dump} thread {truth['id']}: {lost} lost, {false} false")
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backstair", type=Path, help="the command, built for this host")
    parser.add_argument("sampler", type=Path, help="bench-minidump-sampler.exe")
    parser.add_argument("--dumps", type=int, default=200, help="of each program")
    parser.add_argument("--only", default="", help="a part of the programs' names")
    parser.add_argument("--verbose", action="store_true", help="name each stack that is not exact")
    options = parser.parse_args()
    install()
    print("| Program | Stacks | Its own frames | Found, % | False, % | Exact stacks, % |\n"
          + "|---" * 6 + "|")
    for subject in (subject for subject in SUBJECTS if options.only in subject.name):
        folder = sample(subject, options.sampler, options.dumps)
        counts = judge(options.backstair, folder, options.verbose)
        print(f"| {subject.title} | {counts['stacks']} | {counts['own']:,} | "
              f"{100 - 100 * counts['lost'] / counts['own']:.1f} | "
              f"{100 * counts['false'] / counts['shown']:.1f} | "
              f"{100 * counts['exact'] / counts['stacks']:.0f} |", flush=True)


if __name__ == "__main__":
    main()
