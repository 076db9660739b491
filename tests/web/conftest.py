import pytest

from tests.support.browser import browsing


@pytest.fixture(scope="module")
def first_page():
    with browsing(offline=True) as page:
        yield page


@pytest.fixture
def page(first_page):
    yield first_page
    first_page.goto("about:blank")
    first_page.unroute_all(behavior="ignoreErrors")
    first_page.emulate_media(color_scheme="light")
    first_page.set_viewport_size({"width": 1500, "height": 1000})
