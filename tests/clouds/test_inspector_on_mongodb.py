from support.browser import chromium
from support.inspecting import assert_the_inspector_works


def test_the_inspector_works_on_mongodb(mongodb_uri):
    with chromium() as browser:
        assert_the_inspector_works(browser, mongodb_uri)
