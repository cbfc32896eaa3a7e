"""The viewer's HTML and colours. Whatever a user or a file wrote goes through `verbatim`."""

from __future__ import annotations

import html
import re

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.grounding.answer import Answer, Match, Score, Status
from cityvg_ros.grounding.reasons import id_text, last_seen
from cityvg_ros.io.datasets.queries import Truth
from cityvg_ros.pipeline.evaluate_queries import LEAST_IOU, score
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.scene import Scene

Color = tuple[int, int, int]

FOUND = (60, 230, 120)
UNSURE = (255, 190, 50)
FAILED = (255, 110, 110)
RUNNER_UP = (255, 140, 60)
ANCHOR = (60, 200, 255)
TRUTH = (255, 100, 255)
OBJECT = (135, 150, 185)
MAX_CARDS = 50  # matches that are written out; a set may have many more
ROOM: Color = (200, 150, 40)
SELECTED = (255, 255, 255)
STYLE = """<style>
.vg { padding: 0 .75em .6em; font-size: 13px; line-height: 1.45; overflow-wrap: anywhere }
.vg bdi, .vg p { white-space: pre-wrap }
.vg h4 { margin: .9em 0 .25em; font-size: 11px; letter-spacing: .06em; text-transform: uppercase; opacity: .6 }
.vg p { margin: .3em 0 }
.vg .dim { opacity: .65 }
.vg .big { font-size: 16px; font-weight: 600; color: #fff }
.vg .badge { padding: .1em .6em; border-radius: 1em; color: #111; font-weight: 700 }
.vg .row { display: flex; justify-content: space-between; gap: .8em }
.vg .row > :last-child { flex: none; font-variant-numeric: tabular-nums }
.vg .match { margin: .4em 0; padding: .3em .6em; border-left: 3px solid; border-radius: 3px; background: #ffffff0d }
.vg .bar { height: 3px; margin: 2px 0 3px; border-radius: 2px }
.vg .key { display: inline-block; margin-right: .9em }
</style>"""
_STATUSES = {
    Status.FOUND: ("Found", FOUND),
    Status.AMBIGUOUS: ("Ambiguous", UNSURE),
    Status.NOT_FOUND: ("Not found", FAILED),
    Status.NO_GOAL: ("No goal", FAILED),
    Status.ERROR: ("Error", FAILED),
}


def of_match(answer: Answer, rank: int) -> Color:
    return RUNNER_UP if rank and not answer.count else FOUND if answer.status is Status.FOUND else UNSURE


def css(color: Color) -> str:
    return "#{:02x}{:02x}{:02x}".format(*color)


def printable(text: str) -> str:
    """Replace lone surrogates, which JSON and file names allow but which cannot be sent."""
    return text.encode(errors="replace").decode()


def verbatim(text: str) -> str:
    """Escape a text for HTML, and keep it from reordering its neighbours if it runs right to left."""
    return f"<bdi>{html.escape(printable(text))}</bdi>"


def title(thing: SceneObject) -> str:
    return f"{verbatim(thing.name or thing.label)} {id_text(thing)}"


def note(text: str, color: Color | None = None) -> str:
    look = f'style="color:{css(color)}"' if color else 'class="dim"'
    return f'<div class="vg"><span {look}>{verbatim(text)}</span></div>' if text else ""


def summary(scene: Scene, points: int, has_field: bool) -> str:
    count, rooms = len(scene.objects), len(scene.rooms)
    facts = ["1 object" if count == 1 else f"{count:,} objects", {0: "", 1: "1 room"}.get(rooms, f"{rooms:,} rooms")]
    facts += [f"{points:,} points"] if points else []
    return note(" · ".join(filter(None, [*facts, "a field" if has_field else "", scene.info.crs])))


def welcome(examples: list[str]) -> str:
    tries = "".join(f"<p>{verbatim(text)}</p>" for text in examples)
    return (
        '<div class="vg"><p>Describe an object above, and press Enter.</p>'
        f"{'<h4>For example</h4>' if examples else ''}{tries}<h4>Moving around</h4>"
        '<p class="dim">Drag to turn, right-drag to pan, scroll to zoom. Click an object to inspect it.</p></div>'
    )


def legend() -> str:
    keys = {"answer": FOUND, "unsure": UNSURE, "runner-up": RUNNER_UP}
    keys |= {"anchor": ANCHOR, "true box": TRUTH, "selected": SELECTED}
    marks = (f'<span class="key"><b style="color:{css(color)}">■</b> {word}</span>' for word, color in keys.items())
    return f'<div class="vg">{"".join(marks)}</div>'


def answer(answer: Answer, truth: Truth | None) -> str:
    word, color = _STATUSES[answer.status]
    took = "" if answer.status is Status.ERROR else f"{1000 * answer.seconds:,.0f} ms"
    matches = [_match(match, rank, of_match(answer, rank)) for rank, match in enumerate(answer.matches[:MAX_CARDS])]
    parts = [
        f'<p class="big" id="vg-query">{verbatim(answer.query)}</p>',
        f'<p><span class="badge" style="background:{css(color)}">{word}</span> <span class="dim">{took}</span></p>',
        _verdict(answer, truth) if truth else "",
        *matches[:1],
        f"<h4>Why</h4><p>{_prose(answer.reasoning)}</p>",
        f"<h4>To ask back</h4><p>{_prose(answer.question)}</p>" if answer.question else "",
        f"<h4>{'The others' if answer.count else 'Runners-up'}</h4>" if len(matches) > 1 else "",
        *matches[1:],
    ]
    if pose := answer.approach:
        parts.append(f"<h4>Approach pose</h4><p>{_numbers(pose.position, ', ')}, heading {pose.yaw:.2f} rad</p>")
    return f'<div class="vg" id="vg-answer">{"".join(parts)}</div>'


def thing(thing: SceneObject) -> str:
    facts = {
        "Label": verbatim(thing.label),
        "Category": verbatim(thing.category),
        "Also called": ", ".join(map(verbatim, thing.aliases)),
        "Centre": _numbers(thing.box.center, ", "),
        "Size": f"{_numbers(thing.box.size, ' x ')} m",
        "Score": f"{thing.score:.2f}",
    }
    lines = "".join(f'<div><span class="dim">{key}</span> {value}</div>' for key, value in facts.items() if value)
    seen = "".join(f'<div class="dim">{sentence}</div>' for sentence in last_seen(thing))
    return f'<div class="vg" id="vg-object"><p class="big">{title(thing)}</p>{lines}{seen}</div>'


def _match(match: Match, rank: int, color: Color) -> str:
    return (
        f'<div class="match" style="border-color:{css(color)}"><div class="row">'
        f"<b>{rank + 1}. {title(match.object)}</b><b>{match.confidence:.0%}</b></div>"
        f'<div class="bar" style="width:{match.confidence:.0%};background:{css(color)}"></div>'
        f"{''.join(map(_score, match.scores))}</div>"
    )


def _score(score: Score) -> str:
    anchors = "".join(f' <span style="color:{css(ANCHOR)}">{title(each)}</span>' for each in score.anchors)
    fit = "not known" if score.fit is None else f"{score.fit:.2f}"
    return f'<div class="row"><span>{_prose(score.text)}{anchors}</span><span>{fit}</span></div>'


def _prose(text: str) -> str:
    """Escape English with names in it. Each run of words in another script keeps its direction to itself."""
    return re.sub(r"[^\0-\x7f]+(?: [^\0-\x7f]+)*", r"<bdi>\g<0></bdi>", html.escape(printable(text)))


def _verdict(answer: Answer, truth: Truth) -> str:
    overlap = score(answer, truth)
    if truth.target is None:
        detail = "there is no such thing"
    else:
        detail = f"IoU {overlap:.2f} with the true box" if truth.target.id is None else f"it is #{truth.target.id}"
    word = "Right" if overlap >= LEAST_IOU else "Wrong"
    return f'<p style="color:{css(TRUTH)}"><b>{word}</b> by the queries file: {detail}.</p>'


def _numbers(values: Array, between: str) -> str:
    return between.join(f"{value:.2f}" for value in values)
