import pathlib

import pytest

from limits.forge import Library


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    return Library(tmp_path_factory.mktemp("library") / "functions.so",
                   pathlib.Path(__file__).with_name("functions_x86_64.S"))
