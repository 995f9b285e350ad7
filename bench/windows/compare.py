#!/usr/bin/env python3
"""Runs several builds of bench-windows.exe in turn, and compares their bks_backtrace()."""

import argparse
import collections
import re
import subprocess


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="+", help="the others are compared with the first")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    times: dict[str, dict[str, list[float]]] = collections.defaultdict(dict)
    for program in options.programs * options.rounds:
        printed = subprocess.run(["wine", program, "walks"], stdout=subprocess.PIPE, text=True,
                                 check=True).stdout
        for stack, time in re.findall(r"^(.*?) +\d+ frames.* bks_backtrace +(\S+)", printed, re.M):
            times[stack].setdefault(program, []).append(float(time))
    for stack, found in times.items():
        for program in options.programs:
            best = min(found[program])
            ratio = best / min(found[options.programs[0]])
            print(f"{stack:8} {best:5.2f} ns a frame, {ratio:.2f} times the first: {program}")


if __name__ == "__main__":
    main()
