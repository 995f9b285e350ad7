#!/usr/bin/env python3
"""Writes the workload: functions with varied frames, each of which calls the next on a path."""

import argparse
import random


def function(name: str, index: int, choose: random.Random) -> str:
    """It keeps up to five values in saved registers and up to 15 words of locals across either of
    its two call sites."""
    kept = range(choose.randrange(6))
    loads = "".join(f"long k{i} = workload_noise[{i}]; " for i in kept)
    total = "".join(f" ^ k{i}" for i in kept)
    words = choose.randrange(1, 16)
    return (f"static long {name}(const hop *at) {{ volatile long locals[{words}]; "
            f"{loads}locals[0] = {index}; "
            f"return at->side ? (at->next(at + 1){total}) + locals[0] "
            f": (at[0].next(at + at->stride){total}) * locals[0]; }}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    parser.add_argument("table", help="the name of the array of functions")
    parser.add_argument("count", type=int)
    parser.add_argument("padding", type=int, help="the mean gap between functions, in bytes")
    arguments = parser.parse_args()
    choose, gaps = random.Random(1), random.Random(2)
    names = [f"f{index}" for index in range(arguments.count)]
    with open(arguments.output, "w") as out:
        print('#include "workload.h"', file=out)
        for index, name in enumerate(names):
            if arguments.padding:
                gap = gaps.randrange(1, 2 * arguments.padding)
                print(f'__asm__(".pushsection .text\\n.skip {gap}\\n.popsection");', file=out)
            print(function(name, index, choose), file=out)
        print(f"const hop_function {arguments.table}[] = {{{', '.join(names)}}};", file=out)


if __name__ == "__main__":
    main()
