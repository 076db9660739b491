import pytest

from tests.support.browser import browsing


@pytest.fixture(scope="module")
def page():
    with browsing(offline=True) as page:
        yield page
