"""The docs' links, and the first examples with real weights. test_doc_examples.py runs every example."""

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


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_a_file_and_a_heading():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("hub_cards/*.md")]:
        for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', prose(page)):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name} links to {link}")
    assert not broken
