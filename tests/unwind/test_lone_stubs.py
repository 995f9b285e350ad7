"""A PLT of one entry, which a tail call reaches, has neither a neighbour nor a call to prove it."""

import platform

import pytest

from support.harness import backstair, run, tool

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="x86-64's PLTs")

# To take a function's address moves its entry to .plt.got.
LIBRARY = """
int getpid(void);
int entry(void) { return getpid(); }
#ifdef TAKEN
void *address(void) { return getpid; }
#endif
"""


@pytest.mark.parametrize("linker, flags", [
    ("bfd", "-Wl,--no-ld-generated-unwind-info,-z,ibtplt"),
    ("bfd", "-Wl,--no-ld-generated-unwind-info -DTAKEN"),
    ("lld", "-Wl,-z,lazy"), ("lld", "-Wl,-z,now"), ("mold", "-DTAKEN")])
def test_a_lone_entry_is_crossed(tmp_path, linker, flags):
    tool(f"ld.{linker}")
    library, program = tmp_path / "liblone.so", tmp_path / "program"
    run(tool("gcc"), "-O2", "-fcf-protection", "-shared", "-fPIC", "-nostartfiles",
        f"-fuse-ld={linker}", *flags.split(), "-xc", "-", "-o", library, input=LIBRARY)
    run(tool("gcc"), "-xc", "-", "-xnone", library, "-o", program,
        input="int entry(void); int main(void) { return !entry(); }")
    (summary,) = backstair("verify", "--only", "liblone", "--", program).stdout.splitlines()
    assert int(summary.split()[0]) >= 3 and summary.endswith(" 0 wrong places")
