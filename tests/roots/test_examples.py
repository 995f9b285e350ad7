"""The three examples, on each engine. Python works out what they must print."""

import re

import pytest

from support import harness

ENGINES = ["--mcjit", "--orc-rtdyld", "--orc-jitlink"]
IN_REGISTERS = ["-max-registers-for-gc-values=4", "-fixup-allow-gcptr-in-csr"]
# Without these, LLVM works an interior pointer out again from its base.
KEEP_INTERIOR = ["-spp-rematerialization-threshold=0", "-disable-cgp-gc-opts"]

everywhere = pytest.mark.parametrize(
    "options", [(e, o) for e in ENGINES for o in ("-O0", "-O2")], ids="".join)


def example(name, *options, **rest):
    return harness.run(harness.built(f"example-{name}"), *options, **rest)


@everywhere
def test_inline_cache(options):
    total = sum(i * i // (2 if i // 1000 == 1 else 1) for i in range(3000))
    assert example("inline-cache", *options).stdout == (
        f"total {total} after 3000 calls and 3 misses\n")


@everywhere
def test_deoptimization(options):
    output = example("deopt", *options).stdout
    results = re.findall(r"sum_of_powers\((\d+), (\d+), (\d+)\) = (\d+)", output)
    assert len(results) == 3
    for base, count, start, result in (map(int, row) for row in results):
        assert result == (start + sum(base ** k for k in range(1, count + 1))) % 1000000007
    assert re.findall(r"operation (\d) with (\d+) rounds", output) == [("1", "30"), ("2", "6")]


def rotate(n, a, b, c, d, e, f, g, h):
    return a + 2 * h if n < 1 else rotate(n - 1, b, c, d, e, f, g, h, a) + a * c - (e + g)


RESULT = 63 + sum(i * i + i for i in range(30)) + rotate(11, *range(1, 9))


@everywhere
@pytest.mark.parametrize("in_registers", [False, True], ids=["spilled", "registers"])
def test_collector_under_stress(options, in_registers):
    output = example("collector", *options, "--stress", "--threads", 3, *KEEP_INTERIOR,
                     *(IN_REGISTERS if in_registers else [])).stdout
    *results, summary = output.splitlines()
    assert results == [f"result {RESULT}"] * 3
    collections, roots, registers, interior = map(int, re.findall(r"\d+", summary))
    assert collections > 3000 and roots > collections and interior > 0
    assert (registers > 0) == in_registers


def test_collector_when_the_heap_fills():
    *results, summary = example("collector", "--threads", 8).stdout.splitlines()
    assert results == [f"result {RESULT}"] * 8 and 0 < int(summary.split()[0]) < 100


def test_collector_fails_if_roots_are_not_moved():
    done = example("collector", "--stress", "--forget-roots", status=None)
    assert done.returncode != 0 and f"result {RESULT}" not in done.stdout
