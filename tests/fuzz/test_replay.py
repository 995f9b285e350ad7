"""Each fuzz target links with libFuzzer, and holds for its seeds and some mutations of them."""

import sys

import pytest

from support.harness import BUILD, ROOT, missing, run

MUTATIONS = 500
MISSING_TOOL = 77
NAMES = sorted(path.stem for path in (ROOT / "fuzz").glob("*.c"))


@pytest.mark.sanitized
@pytest.mark.parametrize("name", NAMES)
def test_seeds_and_their_mutations(name, tmp_path):
    if not (BUILD / "fuzz/bin" / f"fuzz_{name}").exists():
        missing(f"fuzz_{name}")
    done = run(sys.executable, ROOT / "scripts/fuzz", "--replay", MUTATIONS, "--build", BUILD,
               "--runs", tmp_path, name, status=None, timeout=500)
    if done.returncode == MISSING_TOOL:
        missing(done.stderr.split()[0])
    assert done.returncode == 0, done.stderr
    assert int(done.stdout.split()[-2]) > MUTATIONS
