import os

import pytest

from support.harness import SANITIZERS
from support.perf import libdw_perf, perf_release  # noqa: F401
from support.wine import wine, wine_server  # noqa: F401


@pytest.fixture(autouse=True)
def default_publishers(monkeypatch):
    """Each test chooses its own publishers."""
    for name in [name for name in os.environ if name.startswith("BACKSTAIR_")]:
        monkeypatch.delenv(name)


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the tests marked long")


def pytest_collection_modifyitems(config, items):
    left_out = {"unsanitized" if SANITIZERS else "sanitized"}
    if not config.getoption("long"):
        left_out.add("long")

    def is_run(item):
        return left_out.isdisjoint(marker.name for marker in item.iter_markers())

    config.hook.pytest_deselected(items=[item for item in items if not is_run(item)])
    items[:] = filter(is_run, items)
