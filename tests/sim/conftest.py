import pytest


@pytest.fixture(scope="module")
def browser():
    # Importing playwright takes a while, and few of these tests need it.
    import browsers

    with browsers.chromium() as launched:
        yield launched
