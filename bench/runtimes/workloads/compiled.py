"""A busy loop beneath five recursive calls, compiled by numba."""

import importlib
from typing import Callable

njit: Callable[[str], Callable[[object], Callable[[int, float], float]]] = (
    importlib.import_module("numba").njit)


@njit("float64(int64, float64)")
def descend(depth: int, x: float) -> float:
    if depth:
        return descend(depth - 1, x) * 0.5 + x
    for i in range(20_000_000):
        x = x * 0.999 + i % 7
    return x


print("ready", flush=True)
while True:
    descend(5, 1.0)
