from image.conftest import samples  # noqa: F401
