"""What asmjit and Xbyak generate, committed with its bounds alone."""

import re

from support import debuggers
from support.harness import backstair, built, run

NAMES = ["asmjit_plain", "asmjit_chained", "asmjit_aligned", "asmjit_aligned_chained",
         "xbyak_frame", "xbyak_by_hand"]


def test_right_at_every_instruction():
    done = backstair("verify", "--only", "jit", "--", built("assemblers"))
    assert done.stdout.startswith("finished, caught 0\n") and "note:" not in done.stdout
    summary = re.search(r"(\d+) instructions and \d+ frames checked, 0 wrong", done.stdout)
    assert int(summary[1]) > 400


def test_exceptions():
    assert run(built("assemblers"), "throw").stdout == "finished, caught 6\n"
    assert "terminate called" in run(built("assemblers"), "throw", "bare", status=None).stderr


def test_gdb():
    commands = ["break called_back", "run", *["bt", "continue", "continue"] * len(NAMES)]
    output = debuggers.gdb(commands, program=built("assemblers"), env={"BACKSTAIR_GDB": 1})
    traces = [[name for name, _, _ in trace] for trace in debuggers.gdb_traces(output)]
    assert traces == [["called_back", *[name] * (1 + ("by_hand" in name)), "main"]
                      for name in NAMES]
