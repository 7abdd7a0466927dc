"""Every message exists in both languages, and every key that the source names exists."""

import re
import tomllib
from string import Formatter

from conftest import ROOT

from downslope.messages import Message, speaking
from downslope.messages.catalog import WORDING

CATALOG = {
    f"{path.stem}.{name}": forms
    for path in WORDING.glob("*.toml")
    for name, forms in tomllib.loads(path.read_text(encoding="utf-8")).items()
}


def test_chinese_says_all_that_english_does():
    def fields(template):
        return {field for _, field, _, _ in Formatter().parse(template) if field}

    assert [key for key, forms in CATALOG.items() if not fields(forms["en"]) <= fields(forms["zh"])] == []


def test_every_key_in_the_source_has_wording():
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "src").rglob("*.py"))
    keys = set(re.findall(r'(?:Message|InputError)\(\s*"(\w+\.\w+)"', source))
    assert len(keys) > 100
    assert keys - CATALOG.keys() == set()


def test_the_locale_chooses_the_language(monkeypatch):
    monkeypatch.setenv("LC_ALL", "zh_CN.UTF-8")
    assert str(Message("summary.intercept")) == "截距"
    with speaking("en"):
        assert str(Message("summary.intercept")) == "intercept"
