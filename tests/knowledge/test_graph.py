import gzip
import itertools

import pytest
import torch

from kaug_hf.errors import InputError
from kaug_hf.knowledge.graph import ConceptGraph, build_graph
from kaug_hf.knowledge.graph.concepts import find_concepts
from kaug_hf.knowledge.graph.similarity import DEFAULT_WORD_VECTORS, word_vectors
from kaug_hf.knowledge.graph.transe import train_transe

CAPTIONS = [
    "Two black dogs are running to the building.",
    "A dog runs with his frisbee",
    "A man ran, running.",
]
TRIPLES = [
    ("IsA", "dog", "pet"),
    ("AtLocation", "dog", "dog_house"),
    ("Desires", "dog", "bone"),
    ("CapableOf", "dog", "run"),
    ("IsA", "cat", "pet"),  # two steps from any concept
    ("AtLocation", "pet", "dog_house"),
    ("NotCapableOf", "dog", "fly"),
    ("CapableOf", "man", "walk_a_long_way"),
]
GLOVE = "dog 1 0 0\npet 1 0.5 0\nbone 0.5 0 1\nrun 0 0 1\nhouse -1 1 0\n"


@pytest.fixture
def glove(tmp_path):
    (tmp_path / "glove.txt").write_text(GLOVE)
    return tmp_path / "glove.txt"


@pytest.fixture
def build(tmp_path, glove):
    def run(text, name="edges.tsv", captions=CAPTIONS):
        (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith("gz") else text.encode())
        return build_graph(captions, tmp_path / name, similarity=glove, size=8, min_count=1)

    return run


def named_edges(graph):
    return {(graph.relations[r], graph.names[h], graph.names[t]) for h, r, t in graph.edges.tolist()}


def plain():
    return "".join("\t".join(triple) + "\n" for triple in TRIPLES)


def test_concepts_are_noun_and_verb_lemmas():
    found = {concept.name: concept for concept in find_concepts(CAPTIONS, 1)}
    assert list(found) == ["run", "dog", "building", "frisbee", "man"]
    assert found["run"].forms == ("ran", "running", "runs")
    assert [found[name].entry.key_text for name in ("run", "dog")] == [
        "a photo of someone running.",
        "a photo of a dog.",
    ]
    assert [concept.name for concept in find_concepts(CAPTIONS, 2)] == ["run", "dog"]


def test_the_official_file_gives_the_same_graph_as_triples(build, caplog):
    rows = [(f"/r/{r}", f"/c/en/{h}/n", f"/c/en/{t}") for r, h, t in TRIPLES]
    rows += [
        ("/r/Synonym", "/c/fr/chien", "/c/en/dog"),
        ("/r/ExternalURL", "/c/en/dog", "http://example.org"),
    ]
    official = "".join(f"/a/[{','.join(row)}]\t" + "\t".join(row) + "\t{}\n" for row in rows)
    graph = build(f"not an edge\n{official}/a/[cut]\t/r/IsA\t/c/en/dog\t/c/en/ca", "assertions.csv.gz")
    assert "skipped 2 malformed" in caplog.text
    assert named_edges(graph) == {
        ("IsA", "dog", "pet"),
        ("AtLocation", "dog", "dog house"),
        ("Desires", "dog", "bone"),
        ("CapableOf", "dog", "run"),
        ("AtLocation", "pet", "dog house"),
    }
    assert torch.equal(graph.embeddings, build(plain()).embeddings)


@pytest.mark.parametrize(
    "line", ["dog,IsA,pet", '"dog";"is a";"pet"', "dog\tis_a\tpet", "IsA, dog, pet, 1.0"]
)
def test_triples_may_be_spelt_in_other_ways(build, line):
    assert named_edges(build(line)) == {("IsA", "dog", "pet")}


def test_a_line_that_is_not_text_costs_only_itself(tmp_path, glove, caplog):
    file = tmp_path / "edges.tsv"
    file.write_bytes(b"IsA\tcaf\xe9\tdog\n\0\0\nIsA\tdog\tpet\n")
    assert named_edges(build_graph(CAPTIONS, file, similarity=glove, min_count=1)) == {("IsA", "dog", "pet")}
    assert "skipped 2 not in UTF-8" in caplog.text
    file.write_text(plain(), "utf-16")
    with pytest.raises(InputError, match="save it as UTF-8"):
        build_graph(CAPTIONS, file)


def test_neighbours_are_those_most_like_all_the_seeds(build):
    graph = build(plain())

    def around(text, count):
        return [graph.names[node] for node in graph.around(graph.find(text), count)]

    assert around("dogs", 2) == ["dog", "pet", "bone"]
    assert around("A dog is running", 1) == ["dog", "run", "bone"]
    assert around("frisbee", 3) == ["frisbee"]
    assert around("zorb", 3) == []
    nodes = torch.tensor([graph.nodes["dog"], graph.nodes["pet"], graph.nodes["bone"], -1])
    assert graph.adjacency(nodes).int().tolist() == [[0, 1, 1, 0], [1, 0, 0, 0], [1, 0, 0, 0], [0] * 4]


@pytest.mark.parametrize(
    ("text", "captions"), [("", CAPTIONS), ("junk\n", CAPTIONS), (plain(), ["犬が走る"])]
)
def test_an_empty_graph_is_reported_and_usable(build, tmp_path, caplog, text, captions):
    build(text, captions=captions).save_pretrained(tmp_path / "graph")
    assert "has an edge" in caplog.text
    graph = ConceptGraph.from_pretrained(tmp_path / "graph")
    nodes = graph.around(graph.find("dog"), 5)
    assert len(nodes) == (captions is CAPTIONS) and not graph.adjacency(torch.tensor([*nodes, -1])).any()


def test_a_graph_reloads_and_damage_is_named(build, tmp_path):
    graph = build(plain())
    graph.save_pretrained(tmp_path / "graph")
    loaded = ConceptGraph.from_pretrained(tmp_path / "graph")
    assert named_edges(loaded) == named_edges(graph) and loaded.nodes == graph.nodes
    assert torch.equal(loaded.embeddings, graph.embeddings)
    (tmp_path / "graph" / "graph.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match="damaged"):
        ConceptGraph.from_pretrained(tmp_path / "graph")
    with pytest.raises(InputError, match="check the path"):
        build_graph(CAPTIONS, tmp_path / "missing.csv")


def test_glove_files_may_have_a_header_and_bad_lines(glove, caplog):
    glove.write_text(f"5 3\n{GLOVE}cat 1 x 0\n")
    assert word_vectors(["dog house", "cat"], glove).tolist() == [[0, 1, 0], [0, 0, 0]]
    assert "skipped 1 malformed" in caplog.text
    glove.write_text("no numbers here\n")
    with pytest.raises(InputError, match="no word vectors"):
        word_vectors(["dog"], glove)


@pytest.mark.weights
def test_the_default_word_vectors_know_a_puppy_from_a_spoon():
    dog, puppy, spoon = word_vectors(["dog", "puppy", "spoon"], DEFAULT_WORD_VECTORS)
    assert dog @ puppy > dog @ spoon + 0.2


def test_transe_ranks_held_out_edges_far_above_chance():
    """On a 15 × 15 lattice whose relations are steps, chance puts 4% of the tails in the best ten."""
    cells, steps = list(itertools.product(range(15), repeat=2)), [(0, 1), (1, 0), (1, 1), (2, 1)]
    edges = torch.tensor(
        [
            [15 * x + y, kind, 15 * (x + dx) + y + dy]
            for x, y in cells
            for kind, (dx, dy) in enumerate(steps)
            if x + dx < 15 and y + dy < 15
        ]
    )
    edges = edges[torch.randperm(len(edges), generator=torch.Generator().manual_seed(0))]
    nodes, relations = train_transe(edges[80:], len(cells), len(steps), 32, epochs=200)
    heads, kinds, tails = edges[:80].T
    best = torch.cdist(nodes[heads] + relations[kinds], nodes, p=1).argsort(1)[:, :10]
    assert (best == tails[:, None]).any(1).float().mean() > 0.8
