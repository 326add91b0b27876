import pytest

from tests.surface import PARTS, recorded
from tests.surface.drawn_pages import PAGES, redrawn
from tests.surface.settings_page import PAGE, fresh_page


@pytest.mark.parametrize("part", PARTS)
def test_nothing_public_was_removed_or_changed(part):
    assert sorted(recorded(part) - set(PARTS[part]())) == []


@pytest.mark.parametrize("part", PARTS)
def test_what_is_new_has_been_recorded(part):
    assert sorted(set(PARTS[part]()) - recorded(part)) == [], "to promise these, run: python -m tests.surface"


def test_the_settings_page_is_current():
    assert PAGE.read_text() == fresh_page(), "run: python -m tests.surface"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manual_s_diagrams_and_routes_are_current(page):
    assert page.read_text() == redrawn(page), "run `python -m tests.surface`"
