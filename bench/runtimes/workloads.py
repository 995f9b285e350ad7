"""Unmodified runtimes, each running a program whose call chain is known."""

import dataclasses
import os
import shutil
import subprocess
from pathlib import Path
from typing import Callable

SOURCES = Path(__file__).resolve().parent / "workloads"
GLIBC_START = r"libc\.so\.6 __libc_start_main \S+ "


@dataclasses.dataclass
class Workload:
    name: str
    tool: str
    prepare: Callable[[Path], list[object]]  # builds it in a folder, and gives its command
    chain: str  # matches a right trace: each frame's label and a space, innermost first
    root: str = GLIBC_START  # matches the end of a whole one
    warm_seconds: float = 0.3  # of its own CPU time
    names: str = ""  # a twin of a stripped program, or a command that writes a perf map


def run(*command: object, folder: Path | None = None) -> str:
    return subprocess.run([str(word) for word in command], cwd=folder, check=True, text=True,
                          stdout=subprocess.PIPE).stdout


def nest(*labels: str) -> str:
    """A chain of calls, innermost first, that may be sampled in any of them."""
    pattern = ""
    for label in labels:
        pattern = f"(?:{pattern}{label})?"
    return pattern


def pcre2(folder: Path) -> list[object]:
    run("gcc", "-O2", SOURCES / "regex.c", "-lpcre2-8", "-o", folder / "program")
    return [folder / "program"]


def musl(folder: Path) -> list[object]:
    run("musl-gcc", "-O2", "-static", "-fno-asynchronous-unwind-tables", SOURCES / "native.c",
        "-o", folder / "twin")
    run("strip", folder / "twin", "-o", folder / "program")
    return [folder / "program"]


def go(is_stripped: bool) -> Callable[[Path], list[object]]:
    def prepare(folder: Path) -> list[object]:
        run("go", "build", "-o", folder / "twin", SOURCES / "chain.go", folder=folder)
        run("strip" if is_stripped else "objcopy", folder / "twin",
            *(["-o"] if is_stripped else []), folder / "program")
        return ["env", "GODEBUG=asyncpreemptoff=1", folder / "program"]
    return prepare


def java(mode: str, *options: str) -> Callable[[Path], list[object]]:
    def prepare(folder: Path) -> list[object]:
        run("javac", "-J-XX:TieredStopAtLevel=1", "-d", folder, SOURCES / "Chain.java")
        return ["java", "-XX:CompileCommand=quiet", "-XX:CompileCommand=dontinline,Chain*::*",
                *options, "-cp", folder, "Chain", mode]
    return prepare


def python_with_trampolines() -> str:
    found = os.environ.get("BKS_PYTHON") or shutil.which("python3.13") or shutil.which("python3.12")
    return found or "python3.12"


def method(name: str) -> str:
    return rf"(?:\S*Chain\S*\.{name}\S*|Interpreter) "


def script(name: str) -> str:
    return rf"(?:\S*[*~^+]{name}_\S*|Builtins_InterpreterEntryTrampoline) "


def python(name: str) -> str:
    return rf"py::{name}:\S* (?:(?!py::)\S+ )*"


JAVA_STUB = r"(?:\S*(?:vtable|adapter|Blob)\S* )?"
JAVA_CALLS = nest(method("inner"), method("middle"), method("outer"))
JAVA_ROOT = r"ThreadJavaMain (?:libc\.so\.6 ){2}"
JAVA_START = (method("main") + r"StubRoutines\S* \S*call_helper\S* (?:\S*jni_\S* ){2}JavaMain " +
              JAVA_ROOT)
JAVA_PARKED = r"(?:(?!Interpreter)\S+ )+(?:Interpreter ){2}"
# A thread that has put its goroutine aside runs the scheduler, on a stack of its own.
GO_ROOT = r"runtime\.(?:goexit|morestack|mcall)\S* "
GO_CHAIN = (r"(?:runtime\.\S+ )*(?:" + nest("main.inner ", "main.middle ", "main.outer ") +
            r"main.main runtime.main runtime.goexit\S* |runtime\.(?:morestack|mcall)\S* )")
PERF_MAP = "jcmd {pid} Compiler.perfmap"

WORKLOADS = [
    Workload("PCRE2", "gcc", pcre2,
             nest("(?:jit ){1,3}", r"libpcre2\S+ ", "pcre2_jit_match_8 ", "inner ") +
             "outer main " + GLIBC_START),
    Workload("LuaJIT", "luajit", lambda _: ["luajit", SOURCES / "traces.lua"],
             r"(?:(?:(?!jit )\S+ )*jit |(?:(?!jit )\S+ )+)lua_pcall (?:luajit )+lua_cpcall \S+ " +
             GLIBC_START),
    Workload("JVM, busy", "javac", java("busy"), JAVA_CALLS + JAVA_START, JAVA_ROOT, 2, PERF_MAP),
    Workload("JVM, blocked", "javac", java("blocked"),
             JAVA_PARKED + method("inner") + method("middle") + method("outer") + JAVA_START,
             JAVA_ROOT, 0, PERF_MAP),
    Workload("JVM, call-heavy", "javac", java("calls"), JAVA_STUB + JAVA_CALLS + JAVA_START,
             JAVA_ROOT, 2, PERF_MAP),
    Workload("JVM, partly interpreted", "javac",
             java("busy", "-XX:CompileCommand=exclude,Chain::middle"),
             JAVA_STUB + JAVA_CALLS + JAVA_START, JAVA_ROOT, 2, PERF_MAP),
    Workload("Node", "node",
             lambda _: ["node", "--perf-basic-prof", "--no-turbo-inlining", SOURCES / "chain.js"],
             r"(?:Builtins_\S+ )?" + nest(script("inner"), script("middle"), script("outer")) +
             script("main") + r"(?:\S+ )+Builtins_JSEntry (?:\S+ )+", warm_seconds=1),
    Workload("numba", "numba", lambda _: ["/usr/bin/python3", SOURCES / "compiled.py"],
             r"(?:jit ){6,7}(?:(?!jit )\S+ )+"),
    Workload("CPython, `-X perf`", python_with_trampolines(),
             lambda _: [python_with_trampolines(), "-X", "perf", SOURCES / "chain.py"],
             r"(?:(?!py::)\S+ )*" + nest(python("inner"), python("middle"), python("outer")) +
             python("main") + python("<module>")),
    Workload("Go", "go", go(False), GO_CHAIN, GO_ROOT, names="twin"),
    Workload("Go, stripped", "go", go(True), GO_CHAIN, GO_ROOT, names="twin"),
    Workload("musl, static and stripped", "musl-gcc", musl,
             r"(?:(?!inner|middle|outer|main )\S+ )*" + nest("inner ", "middle ") +
             r"outer main libc_start_main_stage2 _start ", "_start ", names="twin"),
]
