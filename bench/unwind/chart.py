#!/usr/bin/env python3
"""Prints docs/performance.svg, which is drawn from the table of warm walks beside it."""

import pathlib
import re

PAGE = pathlib.Path(__file__).resolve().parents[2] / "docs/performance.md"
WIDTH, LEFT, RIGHT, TOP, ROW, BAR = 720, 120, 90, 58, 32, 11
SERIES = [("bks_backtrace", "#0b6bcb"), ("unw_backtrace", "#b8bec6")]


def cases() -> list[tuple[str, list[float]]]:
    rows = re.findall(r"^\| (\w+, \w+) \| ([\d.]+) \| ([\d.]+) \|", PAGE.read_text(), re.MULTILINE)
    return [(name, [float(ours), float(theirs)]) for name, ours, theirs in rows]


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'


def box(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{BAR}" fill="{colour}"/>'


def main() -> None:
    rows = cases()
    scale = (WIDTH - LEFT - RIGHT) / max(max(times) for _, times in rows)
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" '
          f'height="{TOP + ROW * len(rows)}" font-family="sans-serif" font-size="12">')
    print('<rect width="100%" height="100%" fill="white"/>')
    print(text(LEFT, 20, "Nanoseconds a frame; shorter is faster"))
    for index, (name, colour) in enumerate(SERIES):
        print(box(LEFT + 140 * index, 30, BAR, colour), text(LEFT + 140 * index + 16, 40, name))
    for row, (name, times) in enumerate(rows):
        top = TOP + ROW * row
        print(text(LEFT - 8, top + BAR + 5, name, "end"))
        for index, time in enumerate(times):
            y = top + (BAR + 1) * index
            print(box(LEFT, y, time * scale, SERIES[index][1]),
                  text(LEFT + time * scale + 4, y + BAR - 1, f"{time:.1f}"))
    print("</svg>")


if __name__ == "__main__":
    main()
