#!/usr/bin/env python3
"""Times a profiler's samples in real programs. Usage: samples.py BUILD_FOLDER [PROGRAM]..."""

import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
from typing import NamedTuple

PARSE = """
import ast, os, pathlib
for path in 4 * sorted(pathlib.Path(os.__file__).parent.glob("*.py")):
    ast.parse(path.read_bytes())
"""
REGEX = """
#include <regex>
bool matches(const std::string &text) { return std::regex_match(text, std::regex("a+b")); }
"""
MATCH = """
#include <ctime>
#include <map>
#include <regex>
int main() {
    std::map<std::string, int> counts;
    for (unsigned i = 0; clock() < 3 * CLOCKS_PER_SEC; i++) {
        std::regex words("([a-z]{2," + std::to_string(3 + i % 7) + "}|[0-9]+)(-[a-z]+)?");
        std::string text = "sort " + std::to_string(i * 7919 % 10007) + " well-known stacks";
        for (std::sregex_iterator at(text.begin(), text.end(), words), end; at != end; ++at)
            counts[at->str()]++;
    }
}
"""
JSON = """
const rows = Array.from({length: 20000}, (_, i) => ({i, name: "n" + i * 7919 % 10007, at: [i]}));
for (let round = 0; round < 60; round++)
    JSON.parse(JSON.stringify(rows)).sort((a, b) => a.name < b.name ? -1 : 1)
        .map(row => row.name.replace(/(\\d)(\\d)/g, "$2$1"));
"""
STACKS: dict[str, dict[str, str]] = {"thread's": {}, "signal": {"BENCH_SIGNAL_STACK": "1"}}
RUNS = 3
DIFFERENT, SHORTER = 1, 2


class Sample(NamedTuple):
    unwinder: int
    cycles: int
    frames: int


def programs(build: pathlib.Path, folder: pathlib.Path) -> dict[str, list[str]]:
    source = folder / "regex.ii"
    subprocess.run(["g++", "-E", "-xc++", "-o", source, "-"], input=REGEX, text=True, check=True)
    (folder / "regex.cpp").write_text(REGEX)
    subprocess.run(["clang++-19", "-O1", "-emit-llvm", "-c", "-xc++", "-o", folder / "match.bc",
                    "-"], input=MATCH, text=True, check=True)
    cc1plus = subprocess.check_output(["g++", "-print-prog-name=cc1plus"], text=True).strip()
    busy = str(build / "bin" / "bench-unwind-busy")
    return {"python3": ["/usr/bin/python3", "-c", PARSE],
            "gcc": [cc1plus, "-quiet", "-fpreprocessed", "-O1", "-o", os.devnull, str(source)],
            "clang": ["clang++-19", "-O1", "-S", "-o", os.devnull, str(folder / "regex.cpp")],
            "node": ["node", "-e", JSON],
            "lli": [str(build / "bin" / "backstair-lli"), str(folder / "match.bc")],
            "regions": [busy, "jit"],
            "framed": [busy, "framed"]}


def sample(build: pathlib.Path, command: list[str], **settings: str) -> list[Sample]:
    with tempfile.NamedTemporaryFile("r") as out:
        subprocess.run(command, check=True, env={
            # libunwind can cross JIT code only if that is a shared object.
            **({"BACKSTAIR_BACKING": "shared-object"} if "lli" in command[0] else {}),
            **os.environ, **settings, "BENCH_SAMPLES": out.name,
            "LD_PRELOAD": str(build / "lib" / "libbench-sampler.so")})
        return [Sample(*map(int, line.split())) for line in out]


def figures(samples: list[Sample], unwinder: int) -> list[float]:
    """The median and the 99th percentile of a sample, the mean of a frame, and the mean depth."""
    cycles = [each.cycles for each in samples if each.unwinder == unwinder]
    frames = sum(each.frames for each in samples if each.unwinder == unwinder)
    return [statistics.median(cycles), statistics.quantiles(cycles, n=100)[-1],
            sum(cycles) / max(frames, 1), frames / len(cycles)]


def medians(runs: list[list[Sample]], unwinder: int) -> list[float]:
    return [statistics.median(column) for column in zip(*(figures(run, unwinder) for run in runs))]


def report(build: pathlib.Path, name: str, command: list[str]) -> None:
    guessing = {"guessing": {"BENCH_UNWINDER": "guess"}} if name == "node" else {}
    for stack, settings in {**STACKS, **guessing}.items():
        runs = [sample(build, command, **settings) for _ in range(RUNS)]
        ours, theirs = medians(runs, 0), medians(runs, 1)
        print(f"{name:8} {stack:8}", *(f"{a:8.0f} {b:8.0f} {b / a:4.1f}x "
                                       for a, b in zip(ours[:3], theirs[:3])),
              f"{ours[3]:4.0f} {theirs[3]:4.0f}", flush=True)
    verdicts = [each.cycles for each in sample(build, command, BENCH_UNWINDER="compare")]
    print(f"{name:8} of {len(verdicts)} traces, {verdicts.count(DIFFERENT)} differ and",
          f"libunwind cut {verdicts.count(SHORTER)} short")


def main() -> None:
    build = pathlib.Path(sys.argv[1]).resolve()
    print("cycles: ours, libunwind's, ratio   median                     99th"
          "                  a frame     frames")
    with tempfile.TemporaryDirectory() as folder:
        commands = programs(build, pathlib.Path(folder))
        for name in sys.argv[2:] or commands:
            report(build, name, commands[name])
        runs = [sample(build, commands["framed"], BENCH_UNWINDER="fp") for _ in range(RUNS)]
    print("framed, by frame pointers: median {:.0f}, 99th {:.0f}, a frame {:.0f}, {:.0f} frames"
          .format(*medians(runs, 0)), f"(an empty call: {medians(runs, 1)[0]:.0f})")


if __name__ == "__main__":
    main()
