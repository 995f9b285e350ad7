#!/usr/bin/env python3
"""Times `backstair stack` on threads that are 64 calls deep across 4,096 functions."""

import argparse
import contextlib
import dataclasses
import json
import os
import pathlib
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from typing import Callable, Iterator, Union

FUNCTIONS, UNITS, THREADS, DEPTH = 4096, 16, 200, 64
Command = list[Union[str, pathlib.Path]]

PRELUDE = """
extern unsigned (*const functions[])(unsigned, unsigned);
unsigned park(unsigned seed);
static inline __attribute__((always_inline)) unsigned next(unsigned depth, unsigned seed) {
    seed = seed * 1664525u + 1013904223u;
    return depth ? functions[seed >> 20](depth - 1, seed) : park(seed);
}
"""
FUNCTION = """
unsigned f{index}(unsigned depth, unsigned seed) {{
    volatile unsigned locals[{size}];
    locals[0] = seed + {index};
    return next(depth, seed) + locals[0];
}}
"""


def build_workload(folder: pathlib.Path) -> pathlib.Path:
    source = pathlib.Path(__file__).with_name("workload.c")
    program = folder / "workload"
    if program.exists() and program.stat().st_mtime > source.stat().st_mtime:
        return program
    folder.mkdir(parents=True, exist_ok=True)
    for unit in range(UNITS):
        bodies = (FUNCTION.format(index=i, size=1 + i % 13) for i in range(unit, FUNCTIONS, UNITS))
        (folder / f"unit{unit}.c").write_text(PRELUDE + "".join(bodies))
    names = [f"f{i}" for i in range(FUNCTIONS)]
    (folder / "table.c").write_text(
        "".join(f"unsigned {name}(unsigned, unsigned);\n" for name in names)
        + f"unsigned (*const functions[])(unsigned, unsigned) = {{{', '.join(names)}}};\n")
    subprocess.run(["cc", "-O2", "-g", "-fomit-frame-pointer", "-D_GNU_SOURCE", "-pthread", "-o",
                    program, source, *sorted(folder.glob("*.c"))], check=True)
    return program


def best_times(commands: list[Command], rounds: int) -> list[float]:
    """The least milliseconds that each command took, in interleaved rounds."""
    best = [float("inf")] * len(commands)
    for _ in range(rounds):
        for index, command in enumerate(commands):
            start = time.perf_counter()
            subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
                           check=True)
            best[index] = min(best[index], (time.perf_counter() - start) * 1000)
    return best


@dataclasses.dataclass
class Workload:
    process: "subprocess.Popen[str]"
    folder: pathlib.Path
    stacks: str

    @property
    def pid(self) -> str:
        return str(self.process.pid)

    def dump(self) -> str:
        """Ends the process, and returns its core."""
        self.process.send_signal(signal.SIGABRT)
        self.process.wait()
        cores = list(self.folder.iterdir())
        if not cores:
            sys.exit("this needs a kernel.core_pattern that writes to the working directory")
        return str(cores[0])


class Bench:
    def __init__(self, build: pathlib.Path) -> None:
        self.build = build
        self.stack: Command = [build / "bin/backstair", "stack"]
        self.program = build_workload(build / "bench/stack/generated")
        self.missed = False

    @contextlib.contextmanager
    def workload(self, threads: int, megabytes: int = 0) -> Iterator[Workload]:
        with tempfile.TemporaryDirectory(dir=self.build) as folder, subprocess.Popen(
                [self.program, str(threads), str(megabytes)], stdout=subprocess.PIPE, text=True,
                cwd=folder) as process:
            try:
                assert process.stdout
                lines = [process.stdout.readline() for _ in range(threads + 1)]
                assert lines[-1] == "ready\n", "the workload did not start"
                yield Workload(process, pathlib.Path(folder), "".join(lines[:-1]))
            finally:
                process.kill()

    def report(self, what: str, ratio: float, least: float = 0, most: float = 0) -> None:
        is_met = ratio >= least if least else ratio <= most
        goal = f"at least {least}" if least else f"at most {most}"
        print(f"{what:72} {ratio:7.2f}x  ({goal}){'' if is_met else '  MISSED'}", flush=True)
        self.missed |= not is_met

    def check(self, operand: str, threads: int) -> None:
        """A fast answer counts only if it is whole, with every name, line and inlined call."""
        traces = json.loads(subprocess.check_output([*self.stack, operand, "--json"]))["threads"]
        assert len(traces) == threads
        for trace in traces:
            inlined = [f for f in trace["frames"] if f.get("function") == "next" and "line" in f]
            assert len(inlined) == DEPTH and trace["stop"] == "end_of_stack"

    def against(self, kind: str, operand: str, gdb: Command, eu_stack: Command) -> None:
        self.check(operand, THREADS)
        gdb = ["gdb", "-nx", "-batch", *gdb, "-ex", "thread apply all bt"]
        eu_stack = ["eu-stack", "-n", "0", *eu_stack]
        ours: list[Command] = [[*self.stack, operand], [*self.stack, operand, "--no-lines"]]
        rounds = [best_times([gdb, eu_stack], 1) + best_times(ours, 5) for _ in range(2)]
        by_gdb, by_eu_stack, lines, names = (min(times) for times in zip(*rounds))
        self.report(f"{kind}, lines and inlines: gdb {by_gdb:.0f} ms, ours {lines:.1f} ms",
                    by_gdb / lines, least=10)
        self.report(f"{kind}, names: eu-stack {by_eu_stack:.0f} ms, ours {names:.1f} ms",
                    by_eu_stack / names, least=30)

    def peers(self) -> None:
        if not (shutil.which("gdb") and shutil.which("eu-stack")):
            sys.exit("this needs gdb and eu-stack")
        with self.workload(THREADS) as w:
            self.against("live", w.pid, ["-p", w.pid], ["-p", w.pid])
            core = w.dump()
            self.against("core", core, [self.program, core], ["--core", core, "-e", self.program])

    def stop(self) -> None:
        for threads, rounds in ((THREADS, 60), (10 * THREADS, 15)):
            with self.workload(threads) as w:
                output = subprocess.check_output(
                    [self.build / "bin/bench_stop", w.pid, str(rounds)], input=w.stacks, text=True)
            floor, floor_median, ours, our_median = (int(word) / 1000 for word in output.split())
            self.report(f"stopped, {threads} threads, best: floor {floor:.2f} ms, "
                        f"ours {ours:.2f} ms", ours / floor, most=2)
            self.report(f"stopped, {threads} threads, median: floor {floor_median:.2f} ms, "
                        f"ours {our_median:.2f} ms", our_median / floor_median, most=2)

    def scale(self) -> None:
        """Linear growth means that the second thousand threads cost what the first did."""
        times = []
        for threads in (THREADS, 1000, 2000):
            with self.workload(threads) as w:
                self.check(w.pid, threads)
                live = best_times([[*self.stack, w.pid]], 7)
                times.append(live + best_times([[*self.stack, w.dump()]], 7))
        for kind, (few, some, many) in zip(("live", "core"), zip(*times)):
            self.report(f"{kind}, 200, 1000, 2000 threads: {few:.0f}, {some:.0f}, {many:.0f} ms; "
                        "2000 over 1000", many / some, most=2.2)

    def peak_kilobytes(self, core: str) -> int:
        # A child's own peak would include that of the Python that it was forked from.
        done = subprocess.run(["time", "-f", "%M", *self.stack, core], stdout=subprocess.DEVNULL,
                              stderr=subprocess.PIPE, check=True)
        return int(done.stderr.split()[-1])

    def memory(self) -> None:
        found = []
        for megabytes in (0, 10 * 1024):
            with self.workload(THREADS, megabytes) as w:
                core = w.dump()
                self.check(core, THREADS)
                peak = min(self.peak_kilobytes(core) for _ in range(3))
                found.append((os.path.getsize(core) / 2**20, peak / 1024))
        self.report("peak memory: " + ", ".join(f"{peak:.1f} MB for a core of {size:.0f} MB"
                                                for size, peak in found),
                    found[1][1] / found[0][1], most=1.1)


def main() -> int:
    parts: dict[str, Callable[[Bench], None]] = {
        "peers": Bench.peers, "stop": Bench.stop, "scale": Bench.scale, "memory": Bench.memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=pathlib.Path, help="a build with BKS_BUILD_BENCH")
    parser.add_argument("--only", choices=list(parts), action="append")
    options = parser.parse_args()
    os.environ["DEBUGINFOD_URLS"] = ""
    most = resource.getrlimit(resource.RLIMIT_CORE)[1]
    resource.setrlimit(resource.RLIMIT_CORE, (most, most))
    bench = Bench(options.build.resolve())
    for name in options.only or parts:
        parts[name](bench)
    return int(bench.missed)


if __name__ == "__main__":
    sys.exit(main())
