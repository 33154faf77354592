import pytest

from onward.domain.json_text import deeper_than, same_value
from onward.domain.text import fold, inert, span


@pytest.mark.parametrize(("written", "folded"), [(" GPU ", "gpu"), ("ＧＰＵ\u3000", "gpu"), ("Straße", "strasse")])
def test_labels_fold(written, folded):
    assert fold(written) == folded


def test_text_cannot_steer_a_terminal():
    assert inert("a\x1b]0;title\x07\u202e\tb\r\n") == "a\\x1b]0;title\\x07\\u202e\tb\n"


@pytest.mark.parametrize(("seconds", "words"), [(0.25, "0.2s"), (45, "45s"), (600, "10m"), (7500, "2h 5m")])
def test_spans(seconds, words):
    assert span(seconds) == words


@pytest.mark.parametrize(
    ("left", "right", "same"),
    [
        ('{"a": 1, "b": "é"}', '{"b":"\\u00e9","a":1.0}', True),
        ("1", "true", False),
        ("1", '"1"', False),
        ("1e400", "1e401", False),
        ("0.10000000000000000001", "0.1", False),
        ("1e99999999999999999999", " 1e99999999999999999999", True),
    ],
)
def test_same_json_value(left, right, same):
    assert same_value(left, right) is same


def test_brackets_in_strings_are_not_nesting():
    assert not deeper_than('["' + '[\\"' * 100 + '"]', 2)
    assert not deeper_than("[" * 64 + "]" * 63 + ",[]]", 64)
    assert deeper_than("[" * 65 + "]" * 65, 64)
