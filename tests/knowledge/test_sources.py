import gzip
import json

import datasets
import pytest

from kaug_hf.errors import InputError
from kaug_hf.knowledge.entry import Entry
from kaug_hf.knowledge.sources import caption_entries, read_source


def write(path, content=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return path


def typed(source):
    return [(entry.text, entry.type) for entry in read_source(source)]


def test_text_file(tmp_path):
    path = write(tmp_path / "captions.txt", "\ufeffa red, ripe  apple\r\n\r\n[a] 犬\u2028runs\n")
    assert list(read_source(path)) == [Entry("a red, ripe apple"), Entry("[a] 犬 runs")]


def test_tables(tmp_path, caplog):
    photos = tuple(write(tmp_path / name) for name in ("dog/a.jpg", "dog/b.jpg"))
    expected = [Entry("Rex", "name", ("Rexy", "my dog"), photos), Entry("747")]
    table = 'Text,Type,Aliases,Image\nRex,Name,"Rexy, my dog",dog\\a.jpg; dog/b.jpg\n,object\n747'
    rows = [{"text": "Rex", "type": "name", "aliases": ["Rexy", "my dog"], "photos": ["dog"]}, {"text": 747}]
    assert list(read_source(write(tmp_path / "a.csv", table))) == expected
    assert "1 with no text" in caplog.text
    assert list(read_source(write(tmp_path / "a.jsonl", "\n".join(map(json.dumps, rows))))) == expected


def test_dataset_gives_only_training_captions(tmp_path):
    write(
        tmp_path / "metadata.csv",
        "file_name,text,split\na.jpg,a dog,train\nb.jpg,a cat,val\nc.jpg,a fox,test",
    )
    expected = [Entry("a dog", "caption", source_image="a.jpg")]
    assert list(read_source(tmp_path)) == list(read_source(tmp_path / "metadata.csv")) == expected
    train, test = (
        datasets.Dataset.from_list([{"image_id": "a.jpg", "captions": [c]}]) for c in ("a dog", "no")
    )
    assert list(caption_entries(datasets.DatasetDict(train=train, test=test))) == expected
    assert list(caption_entries(train)) == expected


def test_visual_genome(tmp_path, caplog):
    things = [
        {"synsets": ["traffic_light.n.01", "signal.n.01"], "attributes": [" RED\x02 ", ""]},
        {"synsets": ["signal.n.01"], "attributes": ["tall"]},
        {"synsets": [], "names": ["blob"], "attributes": ["green"]},
        {"synsets": ["car.n.01", "{garbage"]},
    ]
    ends = {"subject": {"synsets": ["man.n.01"]}, "object": {"synsets": ["polo_pony.n.01"]}}
    links = [{"predicate": "RIDING", **ends}, {"predicate": " ", **ends}]
    write(tmp_path / "attributes.json", [{"image_id": 1, "attributes": things}])
    write(tmp_path / "relationships.json", [{"relationships": []}, {"relationships": links}])
    phrases = ["red traffic light", "red signal", "tall signal", "man riding polo pony"]
    assert [entry.key_text for entry in read_source(tmp_path)] == phrases
    assert typed(tmp_path / "relationships.json") == [(phrases[-1], "relationship")]
    assert "1 with a malformed synset" in caplog.text


def test_conceptnet_formats_agree(tmp_path, caplog):
    triples = [
        ("Antonym", "hot", "cold"),
        ("IsA", "ice_cream", "dessert"),
        ("AtLocation", "a_very_long_term", "book"),
        ("HasProperty", "snow", "white"),
        ("CapableOf", "dog", "bark"),
        ("UsedFor", "knife", "cut_bread"),
    ]
    expected = [("ice cream", "object"), ("white", "attribute"), ("bark", "action"), ("cut bread", "action")]
    plain = "\n".join("\t".join(triple).replace("_", " ") for triple in triples)
    assert typed(write(tmp_path / "plain.txt", plain)) == expected
    lines = [f"/a/[x]\t/r/{r}\t/c/en/{head}/n/wn\t/c/en/{tail}\t{{}}" for r, head, tail in triples]
    lines += ["/a/[x]\t/r/IsA\t/c/fr/chat\t/c/en/cat\t{}", "/a/[x]\t/r/IsA\t/c/en/run/v\t/c/en/go\t{}"]
    lines += ["garbage", "/a/[x]\t/r/UsedFor\t/c/en/pen\t/c/en/wri"]
    (tmp_path / "assertions.csv.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    assert typed(tmp_path / "assertions.csv.gz") == expected
    assert "2 malformed: line 9; line 10" in caplog.text


def test_photo_folders_teach_their_names(tmp_path, monkeypatch):
    rex = tuple(write(tmp_path / "rex" / name) for name in ("a.jpg", "b.PNG"))
    cat = (write(tmp_path / "mr_whiskers/2025/c.jpg"),)
    write(tmp_path / "rex/notes.txt", "not a caption")
    write(tmp_path / "rex/.thumbs/a.jpg")
    expected = [Entry("mr whiskers", "name", photos=cat), Entry("rex", "name", photos=rex)]
    assert list(read_source(tmp_path)) == expected
    assert list(read_source(rex[0])) == [Entry("rex", "name", photos=rex[:1])]
    monkeypatch.chdir(tmp_path / "rex")
    assert list(read_source(".")) == expected[1:]
    write(tmp_path / "stray.jpg")
    with pytest.raises(InputError, match=r"both photos \(stray.jpg\) and folders"):
        read_source(tmp_path)


def test_wordnet_is_recognised(tmp_path, monkeypatch):
    monkeypatch.setattr("kaug_hf.knowledge.sources.read_wordnet", lambda folder=None: [Entry(str(folder))])
    write(tmp_path / "data.noun")
    assert typed(tmp_path) + typed("wordnet") == [(str(tmp_path), "text"), ("None", "text")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "\n", "holds no entries"),
        ("a.csv", "word\ndog", "no header line with a 'text' column"),
        ("a.jsonl", {"word": "dog"}, 'line 1 has no "text", only word'),
        ("a.jsonl", {"text": ["a", "b"]}, "line 1: expected text"),
        ("a.csv", "text,photos\nRex,gone.jpg", "line 2: .*gone.jpg: no such file"),
        ("a.json", [{"relationships": [{"predicate": "on"}]}], "item 1 is not in Visual Genome's format"),
    ],
)
def test_unusable_sources_name_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        list(read_source(write(tmp_path / name, content)))


def test_real_samples(shared_data):
    for path in (shared_data / "knowledge/conceptnet").iterdir():
        assert {kind for _, kind in typed(path)} <= {"object", "attribute", "action"}
    phrases = [text for text, _ in typed(shared_data / "knowledge/visual_genome/relationships.json")]
    assert phrases[0] == "shade on sidewalk"
    assert max(map(len, phrases)) < 80


def test_triples_may_put_the_relation_second(tmp_path):
    (tmp_path / "a.tsv").write_text("Paris\tIsA\tcity\nice\t/r/HasProperty\tcold\nIsA\tLondon\tcity\n")
    assert [entry.text for entry in read_source(tmp_path / "a.tsv")] == ["paris", "cold", "london"]
