from collections import Counter
from pathlib import Path

from fuseir.frontend.library import listing, tables


def test_the_page_of_supported_functions_is_current():
    page = Path(__file__).parents[2] / "docs" / "supported.md"
    assert page.read_text() == listing.page(), "run: python -m fuseir.frontend.library.listing > docs/supported.md"


def test_no_function_is_in_two_families():
    counts = Counter(name for table in tables() for name in table.entries)
    assert [name for name, count in counts.items() if count > 1] == []
