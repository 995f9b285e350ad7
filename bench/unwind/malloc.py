#!/usr/bin/env python3
"""Times clang compiling C++ with a trace taken on every malloc. Usage: malloc.py BUILD_FOLDER"""

import os
import pathlib
import resource
import subprocess
import sys

SOURCE = """
#include <regex>
bool matches(const std::string &text) { return std::regex_match(text, std::regex("a+b")); }
"""
COMPILE = ["clang++-19", "-O1", "-xc++", "-S", "-o", os.devnull, "-"]


def measure(tracer: pathlib.Path, unwinder: str) -> tuple[float, list[int]]:
    """CPU seconds, and the tracer's counts of traces, frames and disagreements."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(COMPILE, input=SOURCE, text=True, capture_output=True, check=True,
                          env={**os.environ, "LD_PRELOAD": str(tracer), "BENCH_UNWINDER": unwinder})
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return seconds, [int(word) for word in done.stderr.split()[-5::2]]


def main() -> None:
    tracer = pathlib.Path(sys.argv[1], "lib", "libbench-malloc-tracer.so").resolve()
    traces, frames, disagreements = measure(tracer, "compare")[1]
    print(f"{traces} traces, {frames / traces:.0f} frames deep, {disagreements} differ")
    names = ["none", "backstair", "libunwind"]
    rounds = [[measure(tracer, name)[0] for name in names] for _ in range(3)]
    best = [min(times) for times in zip(*rounds)] + [measure(tracer, "libgcc")[0]]
    for name, seconds in zip(names + ["libgcc"], best):
        print(f"{name:10} {seconds:6.2f} s {(seconds - best[0]) * 1e9 / frames:7.1f} ns a frame")


if __name__ == "__main__":
    main()
