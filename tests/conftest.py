from support.harness import SANITIZERS


def pytest_collection_modifyitems(config, items):
    if SANITIZERS:
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("unsanitized")])
        items[:] = [i for i in items if not i.get_closest_marker("unsanitized")]
