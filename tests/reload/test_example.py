"""The hot reload example."""

import pytest

from support import harness
from support.wine import EACH_BUILD

ANSWERS = [f"version {n} answers {14 * n}" for n in (1, 2, 3)]


@pytest.mark.slow
@pytest.mark.unsanitized  # the program is cross-built
@EACH_BUILD
def test_the_example_on_windows(wine, tmp_path):
    done = wine.run("example-hot-reload.exe", wine.path(tmp_path))
    assert done.stdout.splitlines() == ANSWERS and "warning" not in done.stderr
    assert not list(tmp_path.iterdir())


def test_the_example_on_this_host():
    assert harness.run(harness.built("example-hot-reload")).stdout.splitlines() == ANSWERS
