"""The order of the test files."""

# These start processes and wait for timeouts. Run last, one of them would leave the other xdist workers idle.
SLOW_PATHS = ("tests/scheduling/", "tests/distributed/", "tests/deploy/", "tests/rpc/", "tests/test_docs.py")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.startswith(SLOW_PATHS))
