"""Writes an answer's reasons in plain English, from the scores that decided it."""

from __future__ import annotations

import time
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.grounding.answer import Score
from cityvg_ros.grounding.evidence.attributes import COLORS, is_measure
from cityvg_ros.grounding.spatial.solution import Force, Solution
from cityvg_ros.language.phrasing import counted, indefinite, joined, noun_phrase, predicate, sentence, singular
from cityvg_ros.language.tree import BOUNDS, Query
from cityvg_ros.language.words import noun_of
from cityvg_ros.scene.model.objects import FIRST_PROMOTED_ID, FIRST_REGION_ID, SceneObject
from cityvg_ros.scene.model.scene import Scene

HOLDS = 0.5  # the fit from which a thing is said to be as asked
FAILS = 0.25  # under which it is said not to be
DECISIVE = 0.5  # a rival's fit over the best one's, under which that fit is why it lost
RESEMBLES = 0.15  # the chance of being of the kind from which a thing is worth a mention
MIN_EPOCH_SECONDS = 1e9  # a later stamp is taken to count from 1970


def id_text(thing: SceneObject) -> str:
    if thing.id >= FIRST_PROMOTED_ID:
        return f"hypothesis {thing.id - FIRST_PROMOTED_ID}"
    return f"region {thing.id - FIRST_REGION_ID}" if thing.id >= FIRST_REGION_ID else f"#{thing.id}"


def mention(thing: SceneObject) -> str:
    return thing.name or f"the {singular(noun_of(thing.label))}"


class _Test(NamedTuple):
    """One thing that was asked, and how the (N,) candidates did. NaN where the map cannot tell."""

    phrase: str
    fit: Array  # which ranked them
    possible: Array  # on the kindest reading
    sure: Array  # with only anchors that are as described

    @property
    def is_comparison(self) -> bool:
        return any(word.endswith("est") and word not in ("west", "chest") for word in self.phrase.split()[:2])


@dataclass(frozen=True, eq=False)
class Reasons:
    """The sentences about one solution. Indexes are those of its candidates."""

    scene: Scene
    query: Query
    solution: Solution

    def for_no_kind(self) -> str:
        noun = noun_phrase(self.query, "") if self.query.named else singular(self.query.target)
        if self.query.excluded:
            return f"The map has no other {noun}."
        if self.solution.candidates.presence.max(initial=0) < RESEMBLES:
            return f"The map has no {noun}."
        return f"The map has no {noun}. Something is a little like one, but not enough."

    def for_no_fit(self, present: Array) -> str:
        """Name what no thing of the kind is, or else what none is at once."""
        by_some = [test for test in self._tests if (np.minimum(test.sure, test.possible)[present] < FAILS).any()]
        by_all = [test for test in by_some if (test.possible[present] < FAILS).all()]
        failed = [test.phrase for test in by_all[:1] or by_some]
        lacking = [c.text for c in self.solution.clauses if c.fit is None and c.force is not Force.RANKS]
        noun = self._noun(lacking or failed)
        if lacking:
            return f"Nothing in the map shows that any {noun} {_all_of(lacking)}."
        if len(failed) == 1 and failed[0].startswith(("not ", "without ")):
            return f"Every {noun} {predicate(failed[0], is_denied=True)}."
        return f"No {noun} {_all_of(failed) or 'fits the description'}.".replace("No thing ", "Nothing ")

    def _noun(self, phrases: list[str]) -> str:
        """Return the noun with those of its adjectives that the phrases do not say."""
        said = " ".join(phrases).split()
        looks = [word for word in self.query.attributes if not (word.split()[-1] in said or " " in word)]
        return " ".join([*looks, singular(self.query.target)])

    def for_choice(self, best: int, present: Array) -> list[str]:
        """Say why one candidate beat the others of its kind."""
        rows, noun = self.solution.candidates.rows, self.query.target
        if self.scene.is_given_outdoors:  # where those of another colour are no candidates
            noun = " ".join([*(word for word in self.query.attributes if word in COLORS), noun])
        rivals = present[
            (present != best) & (self.scene.is_hypothesis[rows[best]] | ~self.scene.is_hypothesis[rows[present]])
        ]
        if not len(rivals):
            thing = self.scene.objects[rows[best]]
            lead = f"This is {thing.name}." if thing.name else f"This is the only {singular(noun)}."
            if thing.id >= FIRST_REGION_ID:
                lead = f"This looks like {indefinite(noun)}, though the map does not list it as a thing."
            return [lead, *self.about(best)]
        ratios = np.array(
            [np.nan_to_num(t.fit[rivals] / (t.fit[best] + 1e-9), nan=1) for t in self._tests]
            + [np.full(len(rivals), DECISIVE)]
        )
        causes = ratios.argmin(0)  # the last stands for being less like the kind
        deciding = [test for at, test in enumerate(self._tests) if at in causes and test.possible[best] >= FAILS]
        many, phrases = counted(len(rivals) + 1, noun), [test.phrase for test in deciding]
        if not deciding:
            lead = f"Of {len(rivals) + 1} things that may be {indefinite(noun)}, this one fits best."
        elif any(test.sure[best] < HOLDS for test in deciding):
            lead, phrases = f"Of {many}, this one fits best.", []
        elif not (np.min([test.sure[rivals] for test in deciding], 0) < FAILS).all():
            others = "others" if len(rivals) > 1 else "other"
            lead = f"Of {many}, this one {_all_of(phrases)} more clearly than the {others}."
        else:
            subject = "this one" if all(test.is_comparison for test in deciding) else "only this one"
            lead = f"Of {many}, {subject} {_all_of(phrases)}."
        return [lead, *self.about(best, phrases)]

    def for_tie(self, tied: Array) -> list[str]:
        shared = [test.phrase for test in self._tests if (test.sure[tied] >= HOLDS).all() and not _is_look(test)]
        many = counted(len(tied), self.query.target)
        lead = f"{many} {_all_of(shared, is_plural=True)}, and" if shared else many
        return [sentence(f"{lead} fit about equally"), *self._on_unchecked(tied[0])]

    def for_set(self, members: Array) -> str:
        """Say how many things are as asked."""
        phrases, count = [test.phrase for test in self._tests if not _is_look(test)], len(members)
        noun = self._noun(phrases)
        many = (
            counted(count, noun) if count > 1 else f"{'one' if count else 'no'} {noun}".replace("no thing", "nothing")
        )
        return sentence(
            f"{many} {_all_of(phrases, count > 1)}" if phrases else f"there {'are' if count > 1 else 'is'} {many}"
        )

    def about(self, index: int, said: list[str] | None = None) -> list[str]:
        """Say what holds of a candidate, what does not, and what is in doubt, apart from what was `said`."""
        tests = [test for test in self._tests if test.phrase not in (said or ()) and not np.isnan(test.fit[index])]
        held = [test.phrase for test in tests if test.sure[index] >= HOLDS and not _is_look(test)]
        failed = [test.phrase for test in tests if test.possible[index] < FAILS]
        unclear = [test.phrase for test in tests if test.phrase not in (*held, *failed) and not _is_look(test)]
        sentences = [f"It {_all_of(held)}{' too' if said else ''}."] if held else []
        sentences += [f"But it {joined([predicate(phrase, is_denied=True) for phrase in failed])}."] if failed else []
        sentences += [f"It is not clear that it {_all_of(unclear)}."] if unclear else []
        return sentences + self._on_unchecked(index)

    def _on_unchecked(self, index: int) -> list[str]:
        unchecked = self._unchecked(index)
        return [f"The map cannot show whether it {_all_of(unchecked)}."] if unchecked else []

    def _unchecked(self, index: int) -> list[str]:
        return [test.phrase for test in self._tests if np.isnan(test.fit[index])]

    @cached_property
    def _tests(self) -> list[_Test]:
        candidates = self.solution.candidates
        tests = [_Test(word, fit, fit, fit) for word, fit in candidates.details.items()]
        for clause in self.solution.clauses:
            fit = np.full(len(candidates.rows), np.nan) if clause.fit is None else clause.fit
            possible = fit if clause.possible is None else clause.possible
            tests.append(_Test(clause.text, fit, possible, possible if clause.sure is None else clause.sure))
        return tests


def _is_look(test: _Test) -> bool:
    """A picture's fit to a phrase only compares candidates, so a middling one says nothing."""
    return test.phrase.startswith("looks like ")


def _all_of(phrases: list[str], is_plural: bool = False) -> str:
    """Join predicates, with a verb that they share said once: "is red and beside the sofa"."""
    said = [predicate(phrase, is_plural) for phrase in dict.fromkeys(phrases)]
    repeats = [at > 0 and each.split()[0] == said[at - 1].split()[0] in ("is", "are") for at, each in enumerate(said)]
    return joined([each.partition(" ")[2] if is_again else each for each, is_again in zip(said, repeats, strict=True)])


def scores_of(scene: Scene, solution: Solution, index: int) -> tuple[Score, ...]:
    """Return as data the scores that `Reasons` puts into words."""
    candidates = solution.candidates
    scores = [Score("kind", float(candidates.presence[index]))]
    scores += [Score(w, None if np.isnan(fit[index]) else float(fit[index])) for w, fit in candidates.details.items()]
    for clause in solution.clauses:
        anchors = tuple(scene.objects[row] for row in clause.anchors_of(index))
        scores.append(Score(clause.text, None if clause.fit is None else float(clause.fit[index]), anchors))
    return tuple(scores)


def last_seen(thing: SceneObject) -> list[str]:
    """Return a sentence on when an object was last seen, or none if its sensor had no clock."""
    seconds = thing.last_seen_ns / 1e9
    is_date = seconds > MIN_EPOCH_SECONDS
    when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(seconds)) if is_date else f"{seconds:.1f} s"
    return [f"Last seen at {when}."] if seconds else []


def unseen_words(scene: Scene, query: Query) -> list[str]:
    """List the attributes that only a picture could judge, if the scene has no pictures."""
    if scene.seen_by("camera").any() or scene.info.image_text_model:
        return []
    words = [word for thing in query.walk() for word in thing.attributes if not word.startswith("not ")]
    words = [word for word in dict.fromkeys(words) if word not in (*COLORS, *BOUNDS) and not is_measure(word)]
    return [word for word in words if not any(word in noun_of(label).split() for label in scene.labels[0])]
