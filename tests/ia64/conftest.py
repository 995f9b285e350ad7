import pytest

from support import harness


@pytest.fixture(autouse=True, scope="session")
def itanium_is_built():
    harness.built("ia64_probe")
