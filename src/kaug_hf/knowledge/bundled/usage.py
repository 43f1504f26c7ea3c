"""How common a word is, and which of its meanings people intend."""

import re
from collections import Counter
from itertools import pairwise

from kaug_hf.errors import require
from kaug_hf.knowledge.sources.wordnet import Synset, WordNet

# SemCor is small and dated, so each meaning gets this many extra sightings, divided by its rank.
SENSE_PRIOR = 2.0
# WordNet's glosses dwell on rare things, so they count as if they were a corpus this large.
GLOSS_CORPUS_WORDS = 5e7
# The same for SemCor, whose counts help only phrases.
SEMCOR_WORDS = 1e7
# Stops "does" from counting for "doe", and "singing" for "singe".
MAX_FORMS_PER_LEMMA = 3.0


class Usage:
    """Frequencies from wordfreq, web word pairs and WordNet's own counts."""

    def __init__(self, wordnet: WordNet) -> None:
        self.wordnet = wordnet
        self._wordfreq = require("wordfreq", "rebuild")
        self._web = require("wordsegment", "rebuild").Segmenter()
        self._web.load()
        glosses = " . ".join(synset.gloss for synset in wordnet.synsets.values())
        self._gloss_pairs = Counter(map(" ".join, pairwise(re.findall(r"[\w'-]+|[^\w\s]", glosses))))

    def frequency(self, word: str, pos: str) -> float:
        """Uses as this part of speech, per word of English."""
        seen = self._seen(self.wordnet.spelling(word, pos).lower())
        if pos == "verb":
            return min(seen, MAX_FORMS_PER_LEMMA * self._seen(word))
        if pos != "noun":
            return seen
        shares = self.shares(word, "noun", "verb", "adj", "adv")
        noun_share = sum(share for synset, share in shares.items() if synset.pos == "noun")
        plural = min(sum(map(self._seen, self.wordnet.plurals(word.lower()))), MAX_FORMS_PER_LEMMA * seen)
        tagged = sum(self.wordnet.count(word, synset) for synset in shares) if " " in word else 0
        return (seen + plural + tagged / SEMCOR_WORDS) * noun_share

    def shares(self, word: str, *parts_of_speech: str) -> dict[Synset, float]:
        """The probability of each meaning, given that the word is one of these parts of speech."""
        weights = {
            synset: self.wordnet.count(word, synset) + SENSE_PRIOR / rank
            for pos in parts_of_speech
            for rank, synset in enumerate(self.wordnet.senses(word, pos), start=1)
        }
        total = sum(weights.values())
        return {synset: weight / total for synset, weight in weights.items()}

    def _seen(self, text: str) -> float:
        words = re.split(r"[ -]", text)
        if len(words) == 1:
            # "doghouse" is also written "dog house". Shorter parts would find "be an" in "bean".
            spaced = (f"{text[:i]} {text[i:]}" for i in range(3, len(text) - 3))
            return self._wordfreq.word_frequency(text, "en") + sum(map(self._variant, spaced))
        # wordfreq guesses a phrase's frequency from its words alone, which would make "house dog"
        # common. So a phrase counts only as often as it was seen whole, spaced or closed up.
        whole = self._on_web(" ".join(words)) + self._gloss_pairs[text] / GLOSS_CORPUS_WORDS
        return whole + self._variant("".join(words))

    def _variant(self, spelling: str) -> float:
        """The frequency of another spelling, unless WordNet has it and so it is counted by itself."""
        return 0.0 if self.wordnet.senses(spelling, "noun") else self._on_web(spelling)

    def _on_web(self, text: str) -> float:
        counts = self._web.bigrams if " " in text else self._web.unigrams
        return counts.get(text, 0) / self._web.total
