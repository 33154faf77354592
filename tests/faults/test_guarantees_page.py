import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_every_test_that_the_page_names_exists():
    named = set(re.findall(r"`([Tt]est\w+)`", (ROOT / "docs/guarantees.md").read_text(encoding="utf-8")))
    sources = "".join(file.read_text(encoding="utf-8") for file in ROOT.glob("tests/**/test_*.py"))
    assert len(named) > 30 and named <= set(re.findall(r"^(?:def )?(\w+)", sources, re.MULTILINE))
