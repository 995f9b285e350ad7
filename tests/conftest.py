from support.harness import SANITIZERS


def pytest_collection_modifyitems(config, items):
    if SANITIZERS:
        left_out = [i for i in items if i.get_closest_marker("unsanitized")]
        config.hook.pytest_deselected(items=left_out)
        items[:] = [i for i in items if not i.get_closest_marker("unsanitized")]
