from urllib.parse import unquote, urlsplit

import pytest

from tests.docs import manual


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    broken = []
    for link in (link for link in map(urlsplit, manual.links(page)) if not link.scheme):
        target = page.parent / unquote(link.path) if link.path else page
        if not target.exists() or (link.fragment and unquote(link.fragment) not in manual.anchors(target)):
            broken.append(link.geturl())
    assert not broken
