"""A CPU that is not complete does not compile."""

import re

import pytest

from support import harness

SOURCE = harness.ROOT / "src"


def errors(folder, text):
    """What the compiler says of a file, with no warning asked for."""
    (folder / "third.c").write_text(text)
    done = harness.run(harness.tool("gcc"), "-fsyntax-only", f"-I{SOURCE}",
                       f"-I{harness.ROOT}/include", folder / "third.c", status=None)
    assert bool(done.returncode) == bool(done.stderr)
    return done.stderr


@pytest.mark.parametrize("file, member", [
    ("aarch64_cpu.c", "/* signs_returns */ true,"),
    ("aarch64_cpu.c", "&bks_aarch64_site_code"),
    ("aarch64_cpu.c", "/* interrupted_wait */ NULL,"),
    ("aarch64_sites.c", "    is_patched_call,"),
    ("aarch64_landing.c", " lands}")])
def test_a_table_that_lacks_a_member(tmp_path, file, member):
    whole = (SOURCE / "arch" / file).read_text()
    assert not errors(tmp_path, whole)
    assert whole.count(member) == 1
    lacking = whole.replace(member, "}" if member.endswith("}") else "")
    assert re.search("error: missing initializer for field", errors(tmp_path, lacking))


def test_a_host_without_a_header(tmp_path):
    text = '#include "arch/cpu.h"\n{}#include "os/self.h"\n'
    assert not errors(tmp_path, text.format(""))
    unknown = text.format("#undef __x86_64__\n#undef __aarch64__\n")
    assert "does not run on this CPU" in errors(tmp_path, unknown)
