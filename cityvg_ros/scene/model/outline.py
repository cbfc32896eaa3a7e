"""A map as a few lines of text, storey by storey and room by room, to put into a language model's prompt."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from cityvg_ros.scene.model.links import links_of
from cityvg_ros.scene.model.objects import Links, SceneObject
from cityvg_ros.scene.model.scene import Scene

MAX_LISTED = 1000  # things with a line each; a larger map lists only its landmarks, and counts the rest
MAX_PLACES = 500  # rooms and areas with a line each
MAX_DEPTH = 8  # levels of indentation
MAX_COUNTED = 20  # labels in one line of counts
HEADER = "Each thing is `#id label (x, y, z of its middle, in metres)`. What it holds is indented under it."
_PLAIN = re.compile(r"[\w -]+")


def outline(scene: Scene, known: list[Links] | None = None) -> str:
    """Write the outline. `known` spares working out the scene's links again.

    Names, and labels with odd characters, are quoted as in JSON, so that none can start a line.
    """
    links = {entry.id: link for entry, link in zip(scene.entries, known or links_of(scene), strict=True)}
    areas = {link.room for link in links.values()}
    places = [entry for entry in scene.entries if entry.id in areas or links[entry.id].storey is not None][:MAX_PLACES]
    is_brief, shown = len(scene.objects) > MAX_LISTED, {place.id for place in places}
    contents: defaultdict[int | None, list[SceneObject]] = defaultdict(list)  # by the id of a parent or a room
    for thing in sorted(scene.objects, key=lambda thing: (thing.label, thing.id)):
        room, parent, *_ = links[thing.id]
        if thing.id not in shown:
            contents[parent if parent is not None and not is_brief else room if room in shown else None].append(thing)

    def lines_under(id_: int | None, depth: int) -> Iterator[str]:
        listed = [thing for thing in contents[id_] if thing.name or not is_brief][:MAX_LISTED]
        waiting = [(thing, depth) for thing in reversed(listed)]
        while waiting:
            thing, level = waiting.pop()
            relation = links[thing.id].relation if links[thing.id].parent is not None and not is_brief else ""
            x, y, z = thing.box.center
            lead = "  " * min(level, MAX_DEPTH) + (f"{relation.replace('_', ' ')} it: " if relation else "")
            yield f"{lead}{_title(thing)} ({x:.1f}, {y:.1f}, {z:.1f})"
            waiting += [(held, level + 1) for held in reversed(contents[thing.id])]
        if counts := Counter(thing.label for thing in contents[id_]) - Counter(thing.label for thing in listed):
            yield "  " * depth + _counted(counts)

    lines, storey = [HEADER], None
    for place in sorted(places, key=lambda place: (links[place.id].storey or 0, place.id)):
        if storey != (storey := links[place.id].storey or 0):
            lines.append("Outdoors" if scene.objects and scene.is_outdoors else f"Storey {storey}")
        lines += [_heading(place, links[place.id]), *lines_under(place.id, 2)]
    if contents[None]:
        lines += ["In no room", *lines_under(None, 1)]
    return "\n".join(lines) + "\n"


def _quoted(text: str) -> str:
    return text if _PLAIN.fullmatch(text) else json.dumps(text)


def _title(entry: SceneObject) -> str:
    name = f" {json.dumps(entry.name, ensure_ascii=not entry.name.isprintable())}" if entry.name else ""
    return f"#{entry.id} {_quoted(entry.label)}{name}"


def _heading(place: SceneObject, links: Links) -> str:
    x, y, _ = place.box.center
    adjacent = f", next to {', '.join(f'#{id_}' for id_ in links.adjacent)}" if links.adjacent else ""
    return f"  {_title(place)} ({x:.1f}, {y:.1f}), {float(Scene([place]).boxes.area[0]):.0f} m2{adjacent}"


def _counted(counts: Counter[str]) -> str:
    common = counts.most_common(MAX_COUNTED)
    rest = counts.total() - sum(count for _, count in common)
    return ", ".join(
        [*(f"{count} x {_quoted(label)}" for label, count in common), *([f"{rest} others"] if rest else [])]
    )
