"""The expression JIT, and `backstair verify` on each shape of frame."""

import re

import pytest

from support.harness import ROOT, backstair, built, run

DEMO = ROOT / "examples/expression/demo.expr"
UNDER_PTRACE = {"ASAN_OPTIONS": "detect_leaks=0"}


def test_the_demo_prints_a_whole_trace_and_its_result():
    lines = run(built("example-expression"), DEMO, 12).stdout.splitlines()
    assert [line.split()[2] for line in lines[1:5]] == ["descend", "descend", "descend", "main"]
    assert lines[-2:] == ["end_of_stack", str(144 * 144 // 12)]


@pytest.mark.parametrize("a, b, quotient", [(-2**63, -1, -2**63), (7, -1, -7), (-7, 2, -3)])
def test_division_truncates_and_wraps_around(tmp_path, a, b, quotient):
    left, right = (f"({max(n + 1, 0)} - {max(-n - 1, 0)} - 1)" for n in (a, b))
    (tmp_path / "divide.expr").write_text(f"main(n) = print({left} / {right})")
    assert run(built("example-expression"), tmp_path / "divide.expr").stdout == f"{quotient}\n"


@pytest.mark.parametrize("source, message", [
    ("main(n) =\n 1 / (n - n)", ":2: division by zero"),
    ("main(n) = f(n)", ":1: no such function"),
    ("main(n) = m", ":1: no such argument"),
    ("inline f(x) = f(x)", "calls itself"),
    ("main(n) = " + "(" * 1000, "nested too deeply"),
    ("f(x) = x", "no main"),
], ids=range(6))
def test_errors_name_their_line(tmp_path, source, message):
    (tmp_path / "bad.expr").write_text(source)
    done = run(built("example-expression"), tmp_path / "bad.expr", status=1, env=UNDER_PTRACE)
    assert message in done.stderr


def verify(*command, status=0):
    done = backstair("verify", "--only", "jit", "--", *command, status=status, env=UNDER_PTRACE)
    output = done.stdout + done.stderr
    return int(re.search(r"(\d+) instructions", output)[1]), re.findall(r"wrong: (\S+):", output)


def test_the_example_is_right_at_every_instruction():
    instructions, wrong = verify(built("example-expression"), DEMO, 5)
    assert instructions > 300 and wrong == []


def test_each_shape_of_frame_is_right_at_every_instruction():
    assert verify(built("jit_shapes")) == (15 + 3 + 5 + 7 + 6 + 2, [])


def test_a_table_that_is_wrong_for_one_instruction_is_caught():
    _, wrong = verify(built("jit_shapes"), "wrong", status=3)
    places = [place.split("+") for place in wrong]
    assert [(name, int(offset, 0)) for name, offset in places] == [("relay", 1)]
