from support.harness import SANITIZERS


def pytest_collection_modifyitems(config, items):
    other_build = "unsanitized" if SANITIZERS else "sanitized"
    config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker(other_build)])
    items[:] = [i for i in items if not i.get_closest_marker(other_build)]
