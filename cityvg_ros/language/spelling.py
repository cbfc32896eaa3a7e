"""Corrects typos, and matches the many ways in which a name is typed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cache

from rapidfuzz import process
from rapidfuzz.distance import OSA
from spellchecker import SpellChecker

MIN_TYPO_LETTERS = 4  # letters that a word needs to be offered as a correction
LONG_WORD = 9  # letters from which a word of a name may have two slips
VERB_SHARE = 0.04  # share of a word's frequency that its form in "-ing" has at least, if it is a verb


@cache
def _english() -> SpellChecker:
    return SpellChecker("en")


def is_english(word: str) -> bool:
    return word in _english()


def is_verb(word: str) -> bool:
    """Whether English often uses a word as a verb, judged by how common its form in "-ing" is."""
    counts = _english().word_frequency.dictionary
    stems = {word, word.removesuffix("e"), word + word[-1:]}
    return word in counts and bool(sum(counts.get(stem + "ing", 0) for stem in stems) >= VERB_SHARE * counts[word])


class Speller:
    def __init__(self, words: Iterable[str]) -> None:
        self.words = frozenset(words)
        self._by_initial: defaultdict[str, list[str]] = defaultdict(list)
        for word in sorted(self.words):
            if word.isalpha() and len(word) >= MIN_TYPO_LETTERS:
                self._by_initial[word[0]].append(word)

    def alike(self, typed: str, slips: int = 1) -> list[str]:
        """List the words within an edit distance of `slips`. Substitutions come last: they often spell another word."""
        if len(typed) < MIN_TYPO_LETTERS - 1 or not typed.isalpha():
            return []
        found = process.extract(typed, self._by_initial.get(typed[0], []), scorer=OSA.distance, score_cutoff=slips)
        return sorted((word for word, _, _ in found), key=lambda word: _is_changed(typed, word))

    def correct(self, typed: str) -> str | None:
        """Return the likeliest correction, or None. A real word is never corrected: "bead" may be meant."""
        alike = [word for word in self.alike(typed) if len(typed) > MIN_TYPO_LETTERS or not _is_changed(typed, word)]
        return alike[0] if alike and typed not in _english() else None

    def starting_with(self, typed: str) -> list[str]:
        return [word for word in self._by_initial.get(typed[0], []) if word.startswith(typed) and len(typed) >= 3]


def _is_changed(typed: str, word: str) -> bool:
    return len(typed) == len(word) and sorted(typed) != sorted(word)


def _short_forms(names: Iterable[str]) -> dict[str, str]:
    """Map short forms to names, as "post office", "Elm PO" and "EPO" to "Elm Post Office". Shared ones are dropped."""
    forms: defaultdict[str, set[str]] = defaultdict(set)
    for name in names:
        words = name.split()
        for start in range(len(words) - 1):
            rest = words[start:]
            forms[" ".join(rest)].add(" ".join(rest))
            short = " ".join([*words[:start], "".join(word[0] for word in rest if word not in ("of", "and", "the"))])
            if start or len(short) > 2:
                forms[short].add(name)
    return {form: meant.pop() for form, meant in forms.items() if len(meant) == 1}


class Gazetteer:
    """A scene's own labels and names."""

    def __init__(
        self, labels: Iterable[str], names: Iterable[str], owners: Collection[str], abbreviations: Mapping[str, str]
    ) -> None:
        self.owners = owners
        self._meanings = _short_forms(names) | {noun: noun for noun in (*labels, *names)}
        self._by_first: defaultdict[str, list[list[str]]] = defaultdict(list)
        for words in sorted(noun.split() for noun in self._meanings if noun):
            self._by_first[words[0]].append(words)
        self.speller = Speller(word for nouns in self._by_first.values() for words in nouns for word in words)
        self._variants: defaultdict[str, set[str]] = defaultdict(set)
        for word, shortened in abbreviations.items():
            for short in shortened.split(", "):
                self._variants[short].add(word)
                self._variants[word].add(short)

    def find(self, tokens: list[str], owners: Collection[str]) -> tuple[str, int] | None:
        """Find the longest noun that the tokens start with, and its length. Of several as long, the best spelled wins.

        People's names differ by a letter, so `owners` among the tokens, and those in the scene's names, must be exact.
        """
        found = []
        for first in self._readings(tokens[0], loose=True):
            for words in self._by_first.get(first, ()):
                pairs = list(zip(tokens, words, strict=False))
                slips = sum(typed != word and word not in self._variants.get(typed, ()) for typed, word in pairs)
                # Only a word that is spelled right vouches for one that is cut short, or is another real word.
                loose = slips < len(words)
                fits = (
                    typed in (word, word + "s", *self._variants.get(word, ()))
                    if typed in owners or word in self.owners
                    else word in self._readings(typed, loose)
                    for typed, word in pairs
                )
                if len(pairs) == len(words) and all(fits):
                    found.append((-len(words), slips, self._meanings[" ".join(words)]))
        if not found or (len(found := sorted(set(found))) > 1 and found[0][:2] == found[1][:2]):
            return None  # a slip that is as close to two names is neither
        return found[0][2], -found[0][0]

    def _readings(self, typed: str, loose: bool) -> set[str]:
        readings = {typed, *self._variants.get(typed, ())}
        if loose:
            readings |= {typed + "s", typed.removesuffix("s")} if len(typed) > 2 else set()
        if typed in self.speller.words:
            return readings
        alike = self.speller.alike(typed, 2 if len(typed) >= LONG_WORD else 1)
        if alike and typed in _english():
            alike = [word for word in alike if loose and OSA.distance(typed, word) == 1]
            alike = [word for word in alike if len(typed) > MIN_TYPO_LETTERS or not _is_changed(typed, word)]
        return {*readings, *alike, *(self.speller.starting_with(typed) if loose else ())}
