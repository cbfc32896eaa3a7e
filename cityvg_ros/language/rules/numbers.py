"""Reads counts, ordinals, distances and dimensions among tagged words."""

from __future__ import annotations

from functools import cache

from cityvg_ros.language.words import STOP, Word, grouped, lexicon, listed

STOREY_METRES = 3.3  # the height of one storey, for "a three-storey house"
_MAX_DIGITS = 9
_LONGEST_BOUND = 3  # words, as tagged
_COUNT_BOUNDS = dict.fromkeys(("at least", "no fewer than", "no less than"), ("at least", 0))
_COUNT_BOUNDS |= dict.fromkeys(("at most", "no more than"), ("at most", 0))
_COUNT_BOUNDS |= {"more than": ("at least", 1), "fewer than": ("at most", -1), "less than": ("at most", -1)}


def read_numbers(words: list[Word]) -> list[Word]:
    """Give numbers their digits as value. With a unit they become a distance, or an attribute such as "12 m tall"."""
    read: list[Word] = []
    for word in _joined(words):
        counted = _amount(read[-1]) if read else None
        if counted is not None and word.text in grouped("units"):
            read.pop()
            read.append(_distance(read, counted, grouped("units")[word.text], word.text))
        elif counted is not None and word.text in listed("storeys"):
            read[-1] = Word("measure", f"{counted * STOREY_METRES:g} m tall", f"{read[-1].text} {word.text}")
        elif read and read[-1].tag == "distance" and word.text in grouped("dimensions"):
            low, high = read[-1].metres
            bound = "" if low == high else "under " if low is None else "over "
            value = f"{bound}{high if low is None else low:g} m {grouped('dimensions')[word.text]}"
            read[-1] = Word("measure", value, f"{read[-1].text} {word.text}")
        elif counted and read[-1].text != "a" and word.tag in ("noun", "color", "measure", "adjective", "unknown"):
            _bound_count(read, int(counted))
            read.append(word)
        elif not (read and read[-1].text.endswith(tuple(listed("storeys"))) and word.text in grouped("dimensions")):
            read.append(word)
    return read


@cache
def cardinals() -> dict[str, int]:
    return {word: value for value, word in enumerate(lexicon()["cardinals"].split(", "))} | dict(lexicon()["tens"])


def _amount(word: Word) -> float | None:
    if word.text in ("one", "a"):
        return 1
    return float(word.value) if word.tag == "number" and word.value[0].isdigit() else None


def _joined(words: list[Word]) -> list[Word]:
    """Join "twenty third" into one ordinal, "two hundred" into one number, and "in height" into one word."""
    joined: list[Word] = []
    for word in map(_numeral, words):
        before = joined[-1] if joined else STOP
        first, second = _amount(before), 1 if word.value == "1" else _amount(word)
        text = f"{before.text} {word.text}"
        if first and word.text == "hundred":
            joined[-1] = Word("number", f"{100 * first:g}", text)
        elif first and first >= 20 and first % 10 == 0 and before.text[0].isalpha() and word.text != "a":
            second = int(word.value) if word.tag == "ordinal" else second
            if second and 0 < second < (100 if first >= 100 else 10):
                joined[-1] = Word("ordinal" if word.tag == "ordinal" else "number", f"{first + second:g}", text)
            else:
                joined.append(word)
        elif before.text == "number" and second and word.tag == "number":  # "number three from the left"
            joined[-1] = Word("ordinal", f"{int(second)}", text)
        elif text in grouped("dimensions"):
            joined[-1] = Word("filler", text, text)
        else:
            joined.append(word)
    return joined


def _numeral(word: Word) -> Word:
    digits = word.text.rstrip("stndrh")
    if word.tag != "unknown":
        return word
    if word.text in cardinals():
        return Word("number", str(cardinals()[word.text]), word.text)
    if not (digits.isascii() and digits.replace(".", "").isdigit() and len(digits) <= _MAX_DIGITS):
        return word
    if digits == word.text:
        return Word("number", digits, word.text)
    return Word("ordinal", str(max(int(float(digits)), 1)), word.text)


def _bound_count(read: list[Word], count: int) -> None:
    """Rewrite a bound at the end of what has been read: "more than two" becomes 3 with the attribute "at least"."""
    if len(read) > 2 and read[-3].value in ("most", "fewest") and read[-2].text == "than":  # "with more" was one word
        verb, _, word = read[-3].text.rpartition(" ")
        read[-3:-2] = [Word("relation", "with", verb), Word("filler", word, word)]
    for length in range(min(_LONGEST_BOUND, len(read) - 1), 0, -1):
        said = " ".join(word.text for word in read[-length - 1 : -1])
        if said in _COUNT_BOUNDS and (limit := count + _COUNT_BOUNDS[said][1]):
            read[-length - 1 :] = [
                Word("number", str(limit), str(limit)),
                Word("adjective", _COUNT_BOUNDS[said][0], said),
            ]
            return


def _distance(before: list[Word], amount: float, unit: float, unit_text: str) -> Word:
    """Make a distance word, and take from `before` the words that make it a limit or a range."""
    metres, text = round(amount * unit, 6), f"{amount:g} {unit_text}"
    while before and before[-1].text in ("about", "roughly", "approximately", "around", "some"):
        before.pop()
    if len(before) >= 2 and before[-1].text in ("and", "to") and (least := _amount(before[-2])) is not None:
        del before[-3 if before[-3:] and before[-3:][0].text == "between" else -2 :]
        low, high = sorted((least * unit, metres))
        return Word("distance", "distance", f"{least:g} to {text}", metres=(low, high))
    for length in range(min(_LONGEST_BOUND, len(before)), 0, -1):
        said = " ".join(word.text for word in before[-length:])
        if said in grouped("bounds"):
            del before[-length:]
            limits = (None, metres) if grouped("bounds")[said] == "at most" else (metres, None)
            return Word("distance", "distance", f"{said} {text}", metres=limits)
    return Word("distance", "distance", text, metres=(metres, metres))
