import pytest

from llvm.jit_programs import ENGINES, RELEASES, compile_to_ir


@pytest.fixture(params=ENGINES)
def engine(request):
    return request.param


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param


@pytest.fixture(scope="session")
def chain(tmp_path_factory):
    """As a front end leaves it that never asks for unwind tables."""
    return compile_to_ir("chain.c", tmp_path_factory.mktemp("chain"),
                         "-fno-asynchronous-unwind-tables")
