"""Settles the words that have several roles, by the rules in senses.yaml."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache, lru_cache

from cityvg_ros.files import read_bundled
from cityvg_ros.language.words import STOP, Word, listed


@dataclass(frozen=True)
class _Pattern:
    wanted: frozenset[str]
    barred: frozenset[str]

    def fits(self, forms: set[str]) -> bool:
        return (not self.wanted or not self.wanted.isdisjoint(forms)) and self.barred.isdisjoint(forms)


@cache
def _rules() -> list[tuple[list[_Pattern], dict[str, str]]]:
    data = read_bundled(__package__, "senses.yaml")

    def expand(entries: list[str]) -> set[str]:
        forms = {entry for entry in entries if not entry.startswith("@")}
        for name in (entry[1:] for entry in entries if entry.startswith("@")):
            known = data["sets"].get(name)
            forms |= expand(known.split(", ")) if known else {*listed(name), *(word + "s" for word in listed(name))}
        return forms

    def pattern(text: str) -> _Pattern:
        entries = text.split(", ") if text else []
        wanted, barred = [e for e in entries if e[0] != "!"], [e[1:] for e in entries if e[0] == "!"]
        return _Pattern(frozenset(expand(wanted)), frozenset(expand(barred)))

    return [([pattern(rule.get(key, "")) for key in ("word", "before", "after")], rule) for rule in data["rules"]]


def _forms(text: str, tag: str) -> set[str]:
    return {text, f"<{tag}>", *(f"*{text[-letters:]}" for letters in (1, 2, 3))}


@lru_cache(4096)
def _rules_for(text: str, tag: str) -> list[tuple[list[_Pattern], dict[str, str]]]:
    """List the rules that are about a word, each with its patterns for the words before and after."""
    forms = _forms(text, tag)
    return [(around, rule) for (own, *around), rule in _rules() if own.fits(forms) and rule.get("is", tag) == tag]


def disambiguate(words: list[Word]) -> list[Word]:
    disambiguated = [STOP, STOP]
    for word, after in zip(words, [*words[1:], STOP], strict=True):
        rules = _rules_for(word.text, word.tag)
        around = [_forms(other.text, other.tag) for other in (disambiguated[-1], after)] if rules else []
        for patterns, rule in rules:
            if all(map(_Pattern.fits, patterns, around)):
                value = rule.get("value", word.text if rule["tag"] == "noun" else word.value)
                text = value if rule["tag"] in ("link", "break") else word.text
                disambiguated.append(replace(word, tag=rule["tag"], value=value, text=text))
                break
        else:
            # In "second from the left to the south of", "left to" is no relation.
            counted = word.text in ("left to", "right to") and [w.text for w in disambiguated[-2:]] == ["from", "the"]
            disambiguated.append(replace(word, tag="side") if counted else word)
    return disambiguated[2:]
