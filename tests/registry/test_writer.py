"""The registry as its readers see it: during a change, and from other copies of the library."""

import re
import shutil

import pytest

from support.harness import built, run


@pytest.mark.unsanitized  # the sanitizers' own code has frames without tables
def test_registry_and_traces_at_every_instruction_of_the_writer():
    steps, failures = re.findall(r"\d+", run(built("stepped")).stdout)
    assert int(steps) > 50000 and failures == "0"


def test_copies_of_the_library_share_their_regions(tmp_path):
    copies = [shutil.copy(built("libcopy.so"), tmp_path / f"{name}.so") for name in "ab"]
    assert run(built("copies"), *copies).stdout.split() == ["0", "1", "3", "3", "3"]
