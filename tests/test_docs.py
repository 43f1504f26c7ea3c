"""The docs' examples, with real weights, each page in a fresh process."""

import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.weights
@pytest.mark.parametrize(
    ("page", "expected"),
    [
        (
            "README.md",
            r"^\[\{'generated_text': 'An? [\w ,-]*(coffee|espresso)[\w ,-]*\.'\}\]\n.*(coffee|espresso)",
        ),
        ("docs/kaug.md", r"\nespresso 0\.\d+ .*Yes"),
        ("docs/explain.md", r"^Coffee\. Coffee\."),
        ("docs/knowledge.md", r"^KnowledgeStore\(5,652 entries"),
    ],
)
def test_examples_run(page, expected, python, tmp_path):
    shutil.copy(ROOT / "docs/images/coffee.jpg", tmp_path / "photo.jpg")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    assert re.search(expected, python("".join(blocks)), re.DOTALL)


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("hub_cards/*.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
