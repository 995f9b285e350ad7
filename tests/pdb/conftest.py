from support.wine import wine  # noqa: F401
