"""The page and the demo in headless Chromium. Set KAUG_SCREENSHOTS to a folder to see them."""

import io
import os
import urllib.error
import urllib.request
from dataclasses import replace

import numpy as np
import pytest
import tiny
from PIL import Image

import kaug_hf
from kaug_hf.explain.demo import launch

pytestmark = pytest.mark.browser
MARKUP = "</style></svg>\"'><img id=evil src=x><script>document.title='evil'</script>{{ 1 }}`${2}" + "w" * 90


def visit(browser, width=1200, **options):
    """A tab, and the list of addresses that it asks for."""
    page, asked = browser.new_page(viewport={"width": width, "height": 900}, **options), []
    page.set_default_timeout(90_000)
    page.on("request", lambda request: asked.append(request.url))
    return page, asked


def check_fit(page, name):
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    if folder := os.environ.get("KAUG_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}-{page.viewport_size['width']}.png", full_page=True)


def pixels(element):
    return np.asarray(Image.open(io.BytesIO(element.screenshot())).convert("RGB"), float)


@pytest.mark.parametrize("name", ["haav", "xmodal_ctx", "clmiu", "kaug"])
def test_the_page_fits_and_loads_nothing(browser, family, tmp_path, name):
    found = kaug_hf.explain(tiny.photo(3), *family(name))
    found.save(file := tmp_path / "report.html")
    page, asked = visit(browser)
    page.goto(file.as_uri())
    assert (page.inner_text("#with"), page.inner_text("#without")) == (found.text, found.text_without)
    assert page.locator("#regions article").count() == len(found.regions)
    assert page.locator("#words td.weight").count() == 4 * len(found.words) * (name == "haav")
    assert page.locator("#maps figure").count() == len(found.words) * (name != "kaug")
    assert page.locator("#graph text").all_text_contents() == (
        found.graph.concepts if name == "clmiu" else []
    )
    check_fit(page, name)
    light = pixels(page.locator("header")).mean()
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 360, "height": 800})
    assert pixels(page.locator("header")).mean() < 80 < 180 < light
    check_fit(page, name)
    assert [url for url in asked if not url.startswith("data:")] == [file.as_uri()]


def test_picking_a_word_lights_its_region_in_a_notebook_too(browser, family):
    found = kaug_hf.explain(tiny.photo(3), *family("xmodal_ctx"))
    word = found.words[0]
    word.tiles = [tile._replace(weight=place == 5) for place, tile in enumerate(word.tiles)]
    page, _ = visit(browser)
    page.set_content(replace(found, photo=Image.new("RGB", (60, 60), "white"))._repr_html_())
    frame = page.frame_locator("iframe")
    assert pixels(frame.locator(".photo")).mean() > 250
    frame.locator("label").first.click()
    cells = Image.fromarray(pixels(frame.locator(".photo")).mean(2)).resize((3, 3), Image.Resampling.BOX)
    assert (np.asarray(cells) > 200).flatten().tolist() == [place == 5 for place in range(9)]


def test_text_stays_text(browser, family, siglip):
    store = kaug_hf.build_store([MARKUP], siglip)
    found = kaug_hf.explain(tiny.photo(3), *family("kaug"), question=MARKUP, knowledge=store)
    clmiu = kaug_hf.explain(tiny.photo(3), *family("clmiu"))
    words = [replace(word, text=MARKUP, concepts={MARKUP: 0.5}) for word in clmiu.words]
    graph = clmiu.graph._replace(concepts=[MARKUP] * 2, edges=[(0, MARKUP, 1)])
    found = replace(found, name=MARKUP, text=MARKUP, text_without=MARKUP, words=words, graph=graph)
    page, _ = visit(browser, 360)
    page.set_content(found.to_html())
    assert page.locator("#evil, script, img").count() == 0
    for selector in ("#with", "#without", "#question", "#regions li span", "#words bdi", "figcaption"):
        assert page.locator(selector).first.text_content() == MARKUP
    check_fit(page, "markup")


def test_the_demo_explains_with_added_knowledge(browser, family, tmp_path, monkeypatch):
    pytest.importorskip("gradio")
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(tmp_path / "uploads"))
    (photo,), (model, processor) = tiny.save_photos(tmp_path, [3]), family("kaug")
    (broken := tmp_path / "broken.jpg").write_text("<html>")
    demo, store = launch(model, processor), model.knowledge
    try:
        assert demo.local_url.startswith("http://127.0.0.1:")
        page, asked = visit(browser, 1400)
        page.goto(demo.local_url)
        page.set_input_files("#photo input[type=file]", broken)
        assert "broken.jpg: not an image" in page.inner_text("#report [role=alert]")
        page.locator("#photo").get_by_label("Clear").click()
        page.set_input_files("#photo input[type=file]", photo)
        report = page.frame_locator("#report iframe")
        assert report.locator("#with").inner_text() == kaug_hf.explain(photo, model, processor).text

        facts = [f"thing {number} <b>" for number in range(30)]
        page.get_by_label("Question").fill(MARKUP)
        page.get_by_label("Your own knowledge").fill("\n".join(facts))
        page.get_by_role("button", name="Explain").click()
        assert report.locator("#question").inner_text() == MARKUP
        grown = kaug_hf.build_store(facts, extend=store)
        expected = kaug_hf.explain(photo, model, processor, question=MARKUP, knowledge=grown)
        shown = report.locator("#regions li span").all_text_contents()
        assert shown == [match.text for region in expected.regions for match in region.matches]
        assert set(shown) & set(facts)
        assert model.knowledge is store
        check_fit(page, "demo")
        page.set_viewport_size({"width": 390, "height": 1500})
        check_fit(page, "demo")
        assert [url for url in asked if not url.startswith((demo.local_url, "data:", "blob:"))] == []
        page.close()

        with pytest.raises(urllib.error.HTTPError, match="400"):
            urllib.request.urlopen(urllib.request.Request(demo.local_url, headers={"Host": "other.example"}))
    finally:
        demo.close()
