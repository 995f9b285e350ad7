import os

import pytest

from support.harness import SANITIZERS
from support.wine import wine  # noqa: F401


@pytest.fixture(autouse=True)
def default_publishers(monkeypatch):
    """Each test chooses its own publishers."""
    for name in [name for name in os.environ if name.startswith("BACKSTAIR_")]:
        monkeypatch.delenv(name)


def pytest_collection_modifyitems(config, items):
    other_build = "unsanitized" if SANITIZERS else "sanitized"
    config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker(other_build)])
    items[:] = [i for i in items if not i.get_closest_marker(other_build)]
