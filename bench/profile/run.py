#!/usr/bin/env python3
"""Measures `backstair profile`: how fast it reads a recording of clang beside perf script, whether
their frames agree, and what sampling costs a running program.

Times are CPU times. It needs perf, clang-19, node, luajit, go, and 3 GB in the temporary folder."""

import argparse
import collections
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple, TypeAlias

SOURCE = """#include <filesystem>
#include <iostream>
#include <map>
#include <regex>
template <class Char> int count(const std::basic_string<Char> &text) {
    std::map<std::basic_string<Char>, int> seen;
    std::basic_regex<Char> word(text);
    for (std::regex_iterator<decltype(text.begin())> at(text.begin(), text.end(), word), end;
         at != end; ++at)
        seen[std::regex_replace(at->str(), word, text)]++;
    return seen.size();
}
int main(int, char **words) { return count<char>(words[0]) + count<wchar_t>(L"wide"); }
"""
# For each line of its input, each does that many rounds of fixed work and prints their CPU seconds.
NATIVE = """import ast, inspect, sys, time, typing
text = inspect.getsource(typing)
for line in sys.stdin:
    start = time.process_time()
    for _ in range(int(line)):
        ast.parse(text)
    print(time.process_time() - start, flush=True)
"""
SERVE_JS = """require("readline").createInterface({input: process.stdin}).on("line", line => {
  const start = process.cpuUsage();
  for (let i = 0; i < line; i++) round();
  const used = process.cpuUsage(start);
  console.log((used.user + used.system) / 1e6);
});
"""
DEEP_JS = """function fib(n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
function round() { fib(31); }
""" + SERVE_JS
MIXED_JS = """function work(i) {
  const o = JSON.parse(JSON.stringify({a: i, b: [1, 2, 3].map(x => x * i), c: "s" + i}));
  return /(\\w+)\\d+$/.test(o.c.repeat(3)) + o.b.sort((a, b) => b - a)[0];
}
let count = 0;
function round() { for (let i = 0; i < 5000; i++) work(count++); }
""" + SERVE_JS
LUA = """for line in io.lines() do
  local start = os.clock()
  for _ = 1, tonumber(line) do
    local sum, words = 0, {}
    for i = 1, 400000 do sum = sum + math.sin(i) end
    for i = 1, 40000 do words[i] = tostring(i + sum) end
  end
  print(os.clock() - start)
  io.stdout:flush()
end
"""
PROGRAMS = {"python3": [sys.executable, "-c", NATIVE],
            "node, 30 JIT frames deep": ["node", "-e", DEEP_JS],
            "node, JSON and regular expressions": ["node", "-e", MIXED_JS],
            "LuaJIT": ["luajit", "work.lua"]}
TURNS, WARMING_TURNS = 25, 5

Stack = tuple[tuple[str, int], ...]  # each frame's file and address, innermost first
Program: TypeAlias = "subprocess.Popen[str]"


class Cost(NamedTuple):
    seconds: float
    mebibytes: float


def output_of(*command: object, given: str = "") -> str:
    return subprocess.run([str(word) for word in command], check=True, text=True, errors="replace",
                          input=given, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL).stdout


def cost_of(*command: object) -> Cost:
    """time(1) starts it, since a child inherits the peak memory of a large parent."""
    start = os.times()
    done = subprocess.run(["/usr/bin/time", "-f", "%M", *map(str, command)], check=True, text=True,
                          stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    end = os.times()
    seconds = end.children_user + end.children_system - start.children_user - start.children_system
    return Cost(seconds, int(done.stderr.split()[-1]) / 1024)


def record(name: str, rate: int) -> str:
    output_of("perf", "record", "-e", "cpu-clock:u", "-F", rate, "--call-graph", "dwarf,32768",
              "--no-buildid-cache", "-o", name, "--", "clang++-19", "-O2", "-g", "-c", "source.cpp")
    return name


def code_shift(path: str) -> int:
    """perf gives an offset in the file, and backstair a link-time address."""
    if not Path(path).is_file():  # perf has strayed into memory such as "//anon"
        return 0
    found = re.search(r"LOAD +(\w+) (\w+) .* R E ", output_of("readelf", "-lW", path))
    return int(found[2], 16) - int(found[1], 16) if found else 0


def stacks_by_perf(recording: str) -> collections.Counter[Stack]:
    shifts: dict[str, int] = {}
    stacks: collections.Counter[Stack] = collections.Counter()
    text = output_of("perf", "script", "-i", recording, "--no-inline", "--max-stack", 1000,
                     "-F", "ip,dso")
    for block in text.strip().split("\n\n"):
        frames = re.findall(r"(\w+) \((/.*)\)", block)
        for _, path in frames:
            if path not in shifts:
                shifts[path] = code_shift(path)
        stacks[tuple((path, int(offset, 16) + shifts[path]) for offset, path in frames)] += 1
    return stacks


def stacks_by_backstair(backstair: Path, recording: str) -> collections.Counter[Stack]:
    output_of(backstair, "profile", recording, "--no-lines", "-o", "ours.pb.gz")
    text = output_of("go", "tool", "pprof", "-raw", "ours.pb.gz")
    files = dict(re.findall(r"^(\d+): 0x\S+ (/\S+)", text, re.M))
    places = {number: (files[file], int(address, 16)) for number, address, file in
              re.findall(r"^ *(\d+): (0x\w+) M=(\d+)", text, re.M) if file in files}
    stacks: collections.Counter[Stack] = collections.Counter()
    for count, numbers in re.findall(r"^ +(\d+) +\d+: ([\d ]+)$", text, re.M):
        stacks[tuple(places[n] for n in numbers.split() if n in places)] += int(count)
    return stacks


def compare_frames(theirs: collections.Counter[Stack], ours: collections.Counter[Stack]) -> None:
    total, same = theirs.total(), (theirs & ours).total()
    beginnings = {stack[:depth] for stack in ours - theirs for depth in range(len(stack))}
    shorter = sum(count for stack, count in (theirs - ours).items() if stack in beginnings)
    frames = sum(len(stack) * count for stack, count in ours.items())
    print(f"{total:,} samples, {frames:,} frames: {same:,} stacks are the same, perf's stops "
          f"sooner in {shorter:,}, and {total - same - shorter:,} differ")


def measure_reading(backstair: Path, rounds: int, rate: int) -> None:
    Path("source.cpp").write_text(SOURCE)
    recording = record("perf.data", rate)
    commands: dict[str, list[object]] = {
        "perf script --no-inline": ["perf", "script", "--no-inline", "-i", recording],
        "backstair, folded": [backstair, "profile", recording],
        "backstair, folded, --no-lines": [backstair, "profile", recording, "--no-lines"],
        "backstair, SVG": [backstair, "profile", recording, "-o", "graph.svg"]}
    costs = {name: min(cost_of(*command) for _ in range(rounds))
             for name, command in commands.items()}
    print(f"A recording of {Path(recording).stat().st_size >> 20} MiB")
    for name, cost in costs.items():
        ratio = costs["perf script --no-inline"].seconds / cost.seconds
        print(f"| {name} | {cost.seconds:.2f} s | {ratio:.1f} | {cost.mebibytes:.0f} MiB |")
    compare_frames(stacks_by_perf(recording), stacks_by_backstair(backstair, recording))


def measure_memory(backstair: Path) -> None:
    for rate in 1000, 10000:
        output_of("perf", "record", "-e", "cpu-clock:u", "-F", rate, "--call-graph", "dwarf",
                  "--no-buildid-cache", "-o", "steady.data", "--", sys.executable, "-c", NATIVE,
                  given="100\n")
        size = Path("steady.data").stat().st_size >> 20
        cost = cost_of(backstair, "profile", "steady.data", "--no-lines")
        print(f"python3 at {rate} Hz: a recording of {size} MiB is read in "
              f"{cost.mebibytes:.0f} MiB")


def cpu_seconds(pid: int) -> float:
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def start(*command: object) -> Program:
    return subprocess.Popen([str(word) for word in command], text=True, stdin=subprocess.PIPE,
                            stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def seconds_for(program: Program, rounds: int) -> float:
    assert program.stdin and program.stdout
    print(rounds, file=program.stdin, flush=True)
    return float(program.stdout.readline())


def share_of_a_core(backstair: Path, command: list[str], length: int) -> tuple[float, float]:
    """The profiler's CPU time for each second of the program's, and its seconds after that."""
    with start(backstair, "profile", "-o", "live.folded", "--", *command) as profiler:
        assert profiler.stdin
        work, sampling = seconds_for(profiler, length), cpu_seconds(profiler.pid)
        profiler.stdin.close()
        os.waitid(os.P_PID, profiler.pid, os.WEXITED | os.WNOWAIT)
        return sampling / work, cpu_seconds(profiler.pid) - sampling


def slowing(sampler: list[object], command: list[str]) -> float:
    """A machine's speed drifts by far more than sampling costs. So two copies of the program do
    their rounds in turn on one CPU, and one of them is sampled."""
    pinned = ["taskset", "-c", max(os.sched_getaffinity(0)), *command]
    with start(*pinned) as plain, start(*sampler, *pinned) as sampled:
        ratios = [seconds_for(sampled, 1) / seconds_for(plain, 1) for _ in range(TURNS)]
    return statistics.median(ratios[WARMING_TURNS:]) - 1


def measure_share(backstair: Path, length: int) -> None:
    for name, command in PROGRAMS.items():
        share, ending = share_of_a_core(backstair, command, length)
        print(f"| {name} | {share:.1%} of a core | {ending:.2f} s at the end |")


def measure_slowing(backstair: Path, pairs: int) -> None:
    """perf without stacks gives the floor: the cost of the timer's interrupts."""
    samplers: dict[str, list[object]] = {
        "backstair": [backstair, "profile", "--no-lines", "-o", "live.folded", "--"],
        "perf without stacks": ["perf", "record", "-e", "cpu-clock", "-F", 1000, "-B", "-N",
                                "--no-bpf-event", "-o", "floor.data", "--"]}
    for name, command in PROGRAMS.items():
        for by, sampler in samplers.items():
            low, median, high = statistics.quantiles(
                slowing(sampler, command) for _ in range(pairs))
            print(f"| {name} | {by} | slower by {median:.1%} | quartiles {low:.1%}, {high:.1%} |",
                  flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--only", choices=["reading", "memory", "share", "slowing"])
    parser.add_argument("--rounds", type=int, default=3, help="of reading; the fastest counts")
    parser.add_argument("--pairs", type=int, default=15, help="of copies that give the slowing")
    parser.add_argument("--rate", type=int, default=2000, help="of the recording of clang")
    parser.add_argument("--length", type=int, default=500,
                        help="of the runs that give the share of a core, in rounds of about 20 ms")
    options = parser.parse_args()
    backstair = options.build.resolve() / "bin/backstair"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.update(HOME=folder, DEBUGINFOD_URLS="")
        Path("work.lua").write_text(LUA)
        if options.only in (None, "reading"):
            measure_reading(backstair, options.rounds, options.rate)
        if options.only in (None, "memory"):
            measure_memory(backstair)
        if options.only in (None, "share"):
            measure_share(backstair, options.length)
        if options.only in (None, "slowing"):
            measure_slowing(backstair, options.pairs)


if __name__ == "__main__":
    main()
