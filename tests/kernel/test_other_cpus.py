"""What QEMU itself dumps for a CPU that we do not support."""

import pytest

from support import harness


@pytest.mark.parametrize("cpu, board, option, name", [
    ("arm", "virt", "", "Arm"), ("arm", "virt", "-z", "a 32-bit CPU"),
    ("i386", "pc", "", "i386"), ("i386", "pc", "-z", "i686"),
    ("x86_64", "pc", "", "once its kernel has started")])
def test_a_guest_is_refused_by_name(tmp_path, cpu, board, option, name):
    harness.built("libbackstair-kernel.so")
    harness.run(harness.tool(f"qemu-system-{cpu}"), "-machine", board, "-m", 4, "-S", "-nodefaults",
                "-display", "none", "-monitor", "stdio", cwd=tmp_path,
                input=f"dump-guest-memory {option} dump\nquit\n")
    assert name in harness.backstair("stack", tmp_path / "dump", status=1).stderr
