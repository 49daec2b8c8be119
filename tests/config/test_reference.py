from pathlib import Path

from docs.config import reference


def test_the_page_is_what_the_settings_say():
    page = Path(__file__).parents[2] / "docs" / "config.md"
    assert page.read_text(encoding="utf-8") == reference(), "run: python -m docs.config > docs/config.md"


def test_every_setting_is_explained():
    assert [line for line in reference().splitlines() if line.endswith("|  |")] == []
