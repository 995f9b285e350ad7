"""The library inside a Windows process. Each case is a function of the program that it names."""

import pytest

pytestmark = [pytest.mark.unsanitized(reason="runs under Wine"), pytest.mark.slow]

CASES = {
    "memory": ["dual_backing", "page_backing", "guarded_reads", "images_come_and_go"],
}


@pytest.mark.parametrize("program, case", [(p, c) for p in CASES for c in CASES[p]])
def test_case(wine, program, case):
    assert wine.run(f"windows_{program}.exe", case).stdout.endswith("passed\n")
