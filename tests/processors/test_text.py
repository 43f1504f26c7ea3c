import pytest

from kaug_hf.processors.text import as_sentence, ends_sentence, last_question


@pytest.mark.parametrize(
    ("text", "ended"),
    [
        ("a dog.", True),
        ('a sign that says "Stop."', True),
        ('a sign that says "Stop.', False),
        ("a price of 3.", False),
        ("the dome of St.", False),
        ('a 12" pizza on a plate.', True),
        ("a dog", False),
    ],
)
def test_ends_sentence(text, ended):
    assert ends_sentence(text) == ended


@pytest.mark.parametrize(
    ("text", "sentence"),
    [
        (" a dog\non a mat.", "A dog on a mat."),
        ("a desk, a lamp, a pict", "A desk, a lamp."),
        ("a desk with a lamp and", "A desk with a lamp."),
        ("a desk, a mouse, a pad, a mouse, a pad, a", "A desk, a mouse, a pad."),
        ("a bus numbered 22. The", "A bus numbered 22."),
        ("a black and white dog lying on a", "A black and white dog lying."),
        ("a statue of John F. Kennedy.", "A statue of John F. Kennedy."),
        ("", ""),
    ],
)
def test_as_sentence(text, sentence):
    assert as_sentence(text, ran_out=True) == sentence


def test_a_caption_that_ended_by_itself_loses_nothing():
    assert as_sentence("a desk with a lamp") == "A desk with a lamp."


def test_last_question():
    chat = "User: Is it a cat?\nAssistant: No.\nUser: Look again. Is there a dog?\nAnswer briefly."
    assert last_question(chat) == "Is there a dog?"
    assert last_question("User:is there a spoon\nAssistant:") == "is there a spoon"
    assert last_question("USER: Is it a dog? ASSISTANT: Yes. USER: Describe it. ASSISTANT:") == ""
    assert last_question("Describe the dog.") == ""
