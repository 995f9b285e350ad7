import os

import pytest


@pytest.fixture(autouse=True)
def default_publishers(monkeypatch):
    """Each test chooses its own publishers."""
    for name in [name for name in os.environ if name.startswith("BACKSTAIR_")]:
        monkeypatch.delenv(name)
