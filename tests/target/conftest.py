import pytest

from support import scenes


@pytest.fixture(scope="session")
def scenes_object(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    return scenes.build(folder / "scenes.o", "-c", "-fPIE", scenes.SOURCES / "scenes.c")


@pytest.fixture(scope="session")
def program(scenes_object):
    return scenes.build(scenes_object.with_name("scenes"), scenes_object, "-Wl,--build-id")
