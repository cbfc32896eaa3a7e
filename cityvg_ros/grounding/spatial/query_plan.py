"""One node of a query tree, sorted into the clauses that the solver judges in turn."""

from __future__ import annotations

from dataclasses import dataclass, replace

from cityvg_ros.grounding.evidence.attributes import is_measure
from cityvg_ros.grounding.spatial.relations import SIDES, Viewpoint
from cityvg_ros.language.tree import COMPASS_POINTS, DISTANCES, GROUP, ROOM, ROW, SPEAKER, Query, Relation
from cityvg_ros.language.words import lexicon, zones
from cityvg_ros.scene.model.landscape import FEATURES
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.model.vocabulary import ANYTHING, vocabulary

_SHARED = ("near", "beside", "below", "front", "behind")
_WAYS = (*SIDES, *COMPASS_POINTS)
_FILLED = dict.fromkeys(("busy", "full", "crowded", "packed"), True)
_FILLED |= dict.fromkeys(("empty", "vacant", "deserted", "unused"), False)
_MAP_WORDS = {"highest": "north", "lowest": "south"}  # on a map, the top is north


@dataclass(frozen=True, eq=False)
class QueryPlan:
    noun: str  # for a row or group, that of its members
    attributes: list[str]
    viewpoints: list[Relation]
    filters: list[Relation]  # true or false of each candidate alone
    orderings: list[Relation]  # compare the candidates
    rank: int
    ranked: Relation | str | None  # the ordering or attribute that the rank belongs to
    close: list[Relation]  # the bearings among the filters whose anchor is also said to be near
    by_row: bool  # the rank is a place in the thing's own row


def plan_query(query: Query, noun: str, scene: Scene, viewpoint: Viewpoint) -> QueryPlan:
    """Sort a node's relations into viewpoints, filters and orderings, and find which of them its rank belongs to."""
    is_group = query.target in (ROW, GROUP)
    members = [r.anchors[0].target for r in query.relations if r.type == "with" and r.anchors and r.anchors[0].plural]
    noun = next(iter(members), noun or ANYTHING) if is_group else query.target
    attributes = list(query.attributes)
    relations = [
        plain
        for relation in query.relations
        for plain in (
            [relation]
            if is_region(relation, scene) or _is_in_woods(relation, scene)
            else _normalized(_of_scene(relation, scene), viewpoint)
        )
    ]
    on_map = any(r.anchors and r.anchors[0].target == ROOM for r in query.relations)
    if scene.is_outdoors and (is_group or on_map or vocabulary().category_of(noun) == "vehicle"):
        relations += [Relation(_MAP_WORDS[word]) for word in attributes if word in _MAP_WORDS]
        attributes = [word for word in attributes if word not in _MAP_WORDS]
    elif scene.is_outdoors:
        attributes = [{"highest": "tallest", "lowest": "shortest"}.get(word, word) for word in attributes]
    is_lot = vocabulary().kind_of(noun) == vocabulary().kind_of("parking lot")
    if is_lot and (filled := [_FILLED[word] for word in attributes if word in _FILLED]):
        relations.append(Relation("with", [Query("vehicle", plural=True)], negated=not filled[0]))
    # In "the book on the table by the window", the book is by the window too.
    carriers = [r.anchors[0] for r in relations if r.type == "on" and r.anchors and not r.negated]
    relations += [
        r
        for carrier in carriers
        for r in carrier.relations
        if r.type in _SHARED and r.anchors and r.anchors[0].target != ROOM
    ]
    viewpoints = [r for r in relations if r.type in lexicon()["viewpoints"] and r.anchors]
    relations = [r for r in relations if r.type not in lexicon()["viewpoints"]]
    orderings = [r for r in relations if not r.anchors or r.type in DISTANCES or r.anchors[0].target == ROOM]

    ranked: Relation | str | None = next((r for r in reversed(orderings) if r.type in _WAYS), None)
    ranked = ranked or next((r for r in orderings if r.type in DISTANCES), None) or next(iter(orderings), None)
    if query.rank > 1 and not ranked:
        ranked = next(filter(is_measure, attributes), None)
        ranked = ranked or next((r for r in relations if r.type in _WAYS and r.anchors[0].target != SPEAKER), None)
        ranked = ranked or _start_of_counting(viewpoints)
        orderings += [ranked] if isinstance(ranked, Relation) else []
    in_row = any(r.type == "inside" and r.anchors[0].target == ROW for r in relations if r.anchors)
    by_distance = isinstance(ranked, Relation) and ranked.type in DISTANCES
    by_row = not (query.ranks_alike or is_group) and (in_row or (query.rank > 1 and not by_distance))
    by_row |= (
        isinstance(ranked, Relation) and ranked.type in ("middle", "end") and not query.ranks_alike and not is_group
    )
    orderings.sort(key=lambda relation: relation is ranked)
    filters = [r for r in relations if r not in orderings]
    twins = [(a, b) for a in filters for b in filters if _is_close_bearing(a, b)]
    filters = [r for r in filters if r not in [near for _, near in twins]]
    return QueryPlan(
        noun, attributes, viewpoints, filters, orderings, query.rank, ranked, [a for a, _ in twins], by_row
    )


def is_region(relation: Relation, scene: Scene) -> bool:
    """Tell whether a relation names a part of a survey, as "in the north of the map" does."""
    return scene.is_aerial and relation.type in COMPASS_POINTS and [a.target for a in relation.anchors] == [ROOM]


def _is_in_woods(relation: Relation, scene: Scene) -> bool:
    """A survey has the outlines of its woods, so there a thing is in them, and not just near trees."""
    names = ("woodland", *FEATURES["woodland"].also)
    return (
        relation.type == "inside" and "woodland" in scene.labels[0] and any(a.target in names for a in relation.anchors)
    )


def _is_close_bearing(bearing: Relation, near: Relation) -> bool:
    """Tell whether two relations share an anchor, as "just north of the hall" is north of a hall and near that one."""
    plain = (
        bearing.type in COMPASS_POINTS and near.type == "near" and bearing.max_distance == bearing.min_distance is None
    )
    return plain and not bearing.negated and replace(bearing, type="near").to_json() == near.to_json()


def _start_of_counting(viewpoints: list[Relation]) -> Relation:
    """Choose the ordering for an ordinal that has none: from where the speaker stands, or else from the left."""
    places = [relation.anchors[0] for relation in viewpoints if relation.type == "standing_at"]
    if not places or places[0].target == ROOM:
        return Relation("left")
    return Relation(places[0].target) if places[0].target in COMPASS_POINTS else Relation("closest", places[:1])


def _of_scene(relation: Relation, scene: Scene) -> Relation:
    """In a scene of one room, "the corner of the kitchen" is that of the scene."""
    is_side = relation.type in lexicon()["sides"] and any(anchor.target in zones() for anchor in relation.anchors[:1])
    return (
        replace(relation, anchors=[Query(ROOM)])
        if is_side and scene.is_room.sum() < 2 and not scene.is_aerial
        else relation
    )


def _normalized(relation: Relation, viewpoint: Viewpoint) -> list[Relation]:
    """Rewrite a relation into the forms that the solver knows."""
    kind, anchors = relation.type, relation.anchors
    anchor = anchors[0].target if anchors else ""
    bare = replace(relation, anchors=[])
    if kind in lexicon()["viewpoints"]:
        return [relation]
    if not anchors:
        return [relation] if kind in (*lexicon()["sides"], *DISTANCES) else []
    if anchor == SPEAKER and (kind in DISTANCES or (kind in ("left", "right") and viewpoint.position is None)):
        return [bare]  # with no pose, "on my left" is simply the left one
    if anchor == ROOM:
        return [relation if kind == "middle" else bare] if kind in lexicon()["sides"] else []
    if anchor in (ROW, GROUP) and kind in ("left", "right", "middle", "end", *COMPASS_POINTS):
        return [Relation("inside", anchors), bare]  # "at the left end of the row"
    if anchor == ROW and kind == "with" and anchors[0].plural and not anchors[0].count and anchors[0].relations:
        members, *others = anchors[0].relations  # a car park "with rows of cars" simply has cars
        return [replace(relation, anchors=members.anchors), *others] if members.type == "with" else [relation]
    if anchor in (ROW, GROUP) and kind in ("on", "along"):
        return [replace(relation, type="inside")]
    if anchor in lexicon()["zones"] and kind == "inside":
        return [replace(relation, type="near")]
    if anchor in zones() and kind in ("corner", "middle", "end") and not relation.negated:
        return [replace(relation, type="inside"), relation]
    if len(anchors) > 1 and kind != "between":  # "the corner of Elm Street and Oak Road"
        return [replace(relation, type="beside" if kind == "corner" else kind, anchors=[one]) for one in anchors]
    return [relation]
