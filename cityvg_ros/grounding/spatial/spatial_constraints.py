"""Clauses that constrain a thing: on the table, north of the clinic, between two cars, with no lamp, on the floor."""

from __future__ import annotations

import numpy as np
import shapely

from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.geometry.boxes import Boxes, gap
from cityvg_ros.geometry.neighbours import nearest
from cityvg_ros.grounding.evidence.attributes import COLORS, PLAIN, SHAPES, measure, rank_probability
from cityvg_ros.grounding.spatial import relations
from cityvg_ros.grounding.spatial.layout import LEAST_STREET, Groups, family
from cityvg_ros.grounding.spatial.query_context import AnchorPairs, QueryContext
from cityvg_ros.grounding.spatial.query_plan import QueryPlan
from cityvg_ros.grounding.spatial.relations import (
    ACROSS_REACH,
    NEAR_REACH,
    PAIRWISE,
    SIDES,
    TOUCHING_REACH,
    beside,
    scale,
    separation,
    side_direction,
    toward,
)
from cityvg_ros.grounding.spatial.solution import FIRM, LOOSE, UNSURE, VAGUE, Anchors, Clause, Force, Solution
from cityvg_ros.language.phrasing import ordinal, phrase_of
from cityvg_ros.language.tree import BOUNDS, COMPASS_POINTS, GROUP, ROOFS, ROW, Query, Relation
from cityvg_ros.language.words import listed
from cityvg_ros.scene.model.vocabulary import vocabulary
from cityvg_ros.threads import share

DIRECTIONS = (*SIDES, "own_left", "own_right", *COMPASS_POINTS)
# How strongly each relation prefers the nearest of the things that satisfy it, as a power of `_closeness`.
_RIVALRY = {**dict.fromkeys(("near", "beside", "against", "faces", *DIRECTIONS), 1.5), "with": 0.5}
RIVAL_SHARE = 0.5  # share of the best fit to an anchor from which a candidate competes to be its nearest
CLOSENESS_OFFSET = 0.4  # units of `scale` that are added to distances before their ratio is taken
FAR_BEARING = 0.2  # fit of "north of" for a thing that lies that way, but far off
EXACT_FAR_BEARING = 0.7  # the same among given boxes outdoors
SURVEY_FAR_BEARING = 0.05  # the same in a survey, where some larger thing always lies that way
LOOSE_NEAR_REACH = 4  # units of `scale` within which "near" is not refuted
MIN_NEAR_NORM = 0.1  # the fits of "near" are divided by the root of the best one, but by no less than this
WRONG_SIDE = 0.15  # fit of a side for a thing that is near on another side, when the viewpoint is a guess
ALIKE_SPAN = 2  # anchor's span over the candidates' under which a bearing means its neighbour
SURROUNDED = 0.7  # fit of "in the lawn" for a building that the lawn's outline goes around
CLEAR_FRONT = 0.75  # length of a front's vector from which it is trusted
OWN_FRONT = 0.5  # fit of the anchor's own front or back, where the viewer's is more likely meant
VIEWER_FRONT = 0.4  # fit of the viewer's front or back, where the anchor's own is more likely meant
SURVEY_BESIDE = 80  # metres from which even a survey's largest things are no longer beside each other
NO_BARRIER = 0.15  # fit of "across from" in a survey, for a thing with none between
ONE_OF_SEVERAL = 0.3  # share of the fit of "next to the two bins" that remains beside only one


def relate(
    context: QueryContext, relation: Relation, solution: Solution, anchors: Anchors, noun: str, close: bool = False
) -> Clause:
    """Score a relation to one anchor. With `close`, a direction holds only near that anchor: "just north of"."""
    kind, pairs = relation.type, context.pair(solution, anchors)
    holds = _geometry(context, kind, pairs, anchors, noun, solution)
    measured = relation.min_distance is not None or relation.max_distance is not None
    if measured:
        holds = holds * relations.at_distance(pairs.things, pairs.others, relation.min_distance, relation.max_distance)
    fits = holds
    if not measured and kind in DIRECTIONS:
        scene, anywhere = context.scene, 0.0
        if kind in COMPASS_POINTS and not close:
            anywhere = SURVEY_FAR_BEARING if scene.is_aerial else FAR_BEARING
            anywhere = EXACT_FAR_BEARING if scene.is_given_outdoors else anywhere
        fits = holds * np.maximum(beside(pairs.things, pairs.others, NEAR_REACH), anywhere)
    is_region = kind in COMPASS_POINTS and not (close or _are_alike_in_size(pairs))
    if kind in _RIVALRY and not (measured or relation.negated or is_region):
        fits = fits * _closeness(pairs, holds, solution.belief) ** _RIVALRY[kind]
    guessed = kind in (*SIDES, "own_left", "own_right", "faces") and not context.scene.is_outdoors
    guessed &= context.viewpoint.is_guess or kind not in SIDES
    possible = holds
    if guessed and not relation.negated:  # the speaker may have stood elsewhere
        near = beside(pairs.things, pairs.others)
        fits, possible = np.maximum(fits, WRONG_SIDE * near), np.maximum(holds, near)
    elif kind == "near" and not relation.negated:  # the nearer of two far things is still "near"
        possible = beside(pairs.things, pairs.others, LOOSE_NEAR_REACH)
        fits = fits / max(np.sqrt((fits * pairs.belief).max()), MIN_NEAR_NORM)
    is_countable = kind in COMPASS_POINTS or (kind == "inside" and bool(anchors.groups))
    doubt, force = LOOSE if kind == "across" else FIRM, Force.REFUTES
    if measured or (is_countable and context.scene.is_outdoors):
        force = Force.DECIDES
    elif (
        context.scene.is_aerial
        and kind == "inside"
        and _is_land(relation.anchors[0])
        and pairs.things.is_outlined.all()
    ):
        doubt, force = UNSURE, Force.RANKS  # a park or a field reaches further than its patch of grass
    elif not context.scene.is_outdoors and kind in ("with", "faces", "in_line", *COMPASS_POINTS):
        doubt, force = UNSURE, Force.RANKS
    return _clause(relation, pairs, fits * _plural_factor(pairs, fits, relation), possible, holds, doubt, force)


def _is_land(anchor: Query) -> bool:
    return not anchor.named and bool({*vocabulary().covered_by(anchor.target)} & {*vocabulary().covered_by("land")})


def _are_alike_in_size(pairs: AnchorPairs) -> bool:
    """Tell whether anchors are of the candidates' size. "West of the van" means near it, unlike "of the clinic"."""
    return bool(np.median(pairs.others.span) < ALIKE_SPAN * np.median(pairs.things.span))


def _geometry(
    context: QueryContext, kind: str, pairs: AnchorPairs, anchors: Anchors, noun: str, solution: Solution
) -> Array:
    things, others, layout, scene = pairs.things, pairs.others, context.layout, context.scene
    rows = solution.candidates.rows[:, None]
    if anchors.groups and kind == "inside" and (groups := anchors.groups.locate(rows)[0]).max() >= 0:
        return (groups == anchors.groups.locate(pairs.rows)[0]).astype(float)
    if kind == "distance":
        return np.ones(pairs.rows.shape)
    if kind in COMPASS_POINTS:
        fit = relations.compass(things, others, kind, scene.east)
        if scene.is_aerial and COMPASS_POINTS.index(kind) % 2 == 0 and (is_strip := relations.is_strip(others)).any():
            return np.where(is_strip, relations.beyond(things, others, relations.bearing(kind, scene.east)), fit)
        return fit
    if kind in SIDES:
        return _side(context, kind, pairs, rows)
    if kind in ("own_left", "own_right"):
        return toward(things, others, side_direction(kind.removeprefix("own_"), unit(layout.fronts(pairs.rows))))
    if kind == "faces":
        return toward(others, things, unit(layout.fronts(rows))) * beside(things, others, ACROSS_REACH)
    if kind == "in_line" and scene.is_outdoors:
        row, other_row = (context.groups(ROW, noun).locate(these)[0] for these in (rows, pairs.rows))
        return ((row == other_row) & (row >= 0)).astype(float)
    if kind == "in_line":
        return relations.in_line(things, others, unit(layout.fronts(pairs.rows)))
    if kind == "inside" and scene.seen_by("lidar", "survey").any():
        around = (scene.categories[rows] == "building") & (scene.categories[pairs.rows] == "ground")
        return np.maximum(
            relations.inside(things, others), SURROUNDED * around * beside(things, others, TOUCHING_REACH)
        )
    if kind == "across" and scene.is_aerial:
        return _over_barrier(context, pairs)
    if kind == "across":
        ways = layout.to_road(anchors.rows) if scene.is_outdoors else _step_ahead(layout.fronts(anchors.rows), anchors)
        return relations.across(things, others, ways[pairs.index])
    if scene.is_aerial and kind in ("beside", "against", "along"):
        return np.asarray(PAIRWISE[kind](things, others) / (1 + (gap(things, others) / SURVEY_BESIDE) ** 4))
    return PAIRWISE[kind](things, others)


def _over_barrier(context: QueryContext, pairs: AnchorPairs) -> Array:
    """Score lying beyond a main road or a river from an anchor, or by one that is itself the anchor."""
    scene, (things, others) = context.scene, (pairs.things, pairs.others)
    rows = np.concatenate([context.evidence.instances(noun) for noun in ("road", "river")])
    barriers = shapely.STRtree(shapely.make_valid(scene.boxes[rows[scene.boxes.length[rows] > LEAST_STREET]].polygons))
    nearness, ends = beside(things, others, ACROSS_REACH), np.broadcast_arrays(things.center, others.center)
    is_parted = relations.is_strip(others) & (nearness > 0)
    at = np.flatnonzero(nearness > MIN_NEAR_NORM)
    lines = shapely.linestrings(np.stack(ends, -2)[..., :2].reshape(-1, 2, 2)[at])
    is_parted.flat[at[barriers.query(lines, "intersects")[0]]] = True
    return np.asarray(nearness * np.where(is_parted, 1, NO_BARRIER))


def _step_ahead(fronts: Array, anchors: Anchors) -> Array:
    """Return the step to the front edge of each anchor whose front is clear."""
    clear = np.linalg.norm(fronts, axis=1, keepdims=True) > CLEAR_FRONT
    return np.asarray(clear * unit(fronts) * (anchors.boxes.reach(unit(fronts))[:, None] + 0.05))


def _side(context: QueryContext, side: str, pairs: AnchorPairs, rows: Array) -> Array:
    """Left and right are the viewer's. Front and back are the anchor's own, unless the text has a viewer."""
    things, others = pairs.things, pairs.others
    seen = toward(things, others, side_direction(side, context.view_of_each(pairs.rows, others)))
    if side in ("left", "right") or context.viewpoint.is_guess:
        return seen
    fronts = context.layout.fronts(pairs.rows)
    own, clear = toward(things, others, side_direction(side, -unit(fronts))), np.linalg.norm(fronts, axis=-1)
    if context.viewpoint.stated or not context.scene.is_outdoors:
        return np.maximum(seen, OWN_FRONT * clear * own)
    # A lawn has no front, so a house is in front of the lawn that is behind it.
    thing_fronts = context.layout.fronts(rows)
    has_lead = (clear == 0) & thing_fronts.any(-1)
    led = toward(others, things, side_direction(side, unit(thing_fronts)))
    viewers = VIEWER_FRONT * (context.scene.categories[np.where(has_lead, rows, pairs.rows)] != "building")
    return np.maximum(np.where(has_lead, led, clear * own), seen * np.where(has_lead | (clear > 0), viewers, 1))


def _closeness(pairs: AnchorPairs, holds: Array, belief: Array) -> Array:
    """Score (N, k) each pair's distance against that of the anchor's nearest candidate: 1 for that one, then less."""
    distance = separation(pairs.things, pairs.others) + CLOSENESS_OFFSET * scale(pairs.things, pairs.others)
    plausible = np.where(pairs.belief > 0, holds * belief[:, None], 0)
    best, least = np.zeros(pairs.index.max() + 1), np.full(pairs.index.max() + 1, np.inf)
    np.maximum.at(best, pairs.index, plausible)
    rivals = plausible >= RIVAL_SHARE * best[pairs.index]
    np.minimum.at(least, pairs.index[rivals & (plausible > 0)], distance[rivals & (plausible > 0)])
    return np.asarray(np.minimum(least[pairs.index] / distance, 1))


def _plural_factor(pairs: AnchorPairs, fits: Array, relation: Relation) -> Array | float:
    """Return the factor by which "next to the two bins" is less true beside a single one."""
    if relation.anchors[0].count < 2 or relation.anchors[0].target in (ROW, GROUP) or fits.shape[1] < 2:
        return 1.0
    ranked = np.sort(beside(pairs.things, pairs.others, NEAR_REACH) * pairs.belief, 1)[:, ::-1]
    others = ranked[:, 1 : relation.anchors[0].count].mean(1)
    return np.asarray(ONE_OF_SEVERAL + (1 - ONE_OF_SEVERAL) * others / (ranked[:, 0] + 1e-9))[:, None]


def _clause(
    relation: Relation, pairs: AnchorPairs, fits: Array, possible: Array, holds: Array, doubt: float, force: Force
) -> Clause:
    fits = np.pad(np.minimum(fits * pairs.belief, 1), ((0, 0), (0, 1)))  # so that there is always a second best
    order = np.argsort(-fits, 1, kind="stable")[:, :2]
    fit = np.take_along_axis(fits, order, 1)
    rows = np.take_along_axis(np.pad(pairs.rows, ((0, 0), (0, 1)), constant_values=-1), order, 1)
    return Clause(
        phrase_of(relation),
        fit[:, 0],
        doubt,
        force,
        (possible * (pairs.belief > 0)).max(1),
        (holds * pairs.trust).max(1),
        force is not Force.RANKS and doubt == FIRM,
        rows[:, :1],
        (fit[:, 1], rows[:, 1:]),
    )


_FLANKS = 6  # anchors of each side that "between" tries
_BLOCK = 2048  # candidates whose triples stay in a core's cache
# Slack is the sum of a candidate's gaps to both anchors, in units of `scale`.
BETWEEN_SLACK = 8  # slack at which the fit halves
OWN_KIND_SLACK = 1.5  # the same among things of its own kind
WEDGED_SLACK = 2  # slack under which "between" is not refuted, even off the line
WEDGED = 0.2  # the kindest fit in that case
ROW_NEIGHBOURS = 0.7  # fit between its two neighbours in a row, however far they are


def between(context: QueryContext, relation: Relation, solution: Solution, sides: list[Anchors], noun: str) -> Clause:
    """Score lying between two distinct anchors, the closer the better. "Two cars" gives both from one description."""
    first = _nearest_flanks(context.pair(solution, sides[0]))
    second = first if len(sides) == 1 else _nearest_flanks(context.pair(solution, sides[-1]))
    rows, is_own_kind = solution.candidates.rows, all(family(a.target) == family(noun) for a in relation.anchors)
    in_rows = context.groups(ROW, noun) if is_own_kind else None
    scores, anchors = np.empty((3, len(rows))), np.empty((len(rows), 2), int)

    def work(part: slice) -> None:
        scores[:, part], anchors[part] = _best_flanks(
            first[part], second[part], rows[part], in_rows, context.scene.is_outdoors
        )

    share(work, len(rows), _BLOCK)
    return Clause(phrase_of(relation), scores[0], FIRM, Force.REFUTES, scores[1], scores[2], True, anchors)


def _best_flanks(
    first: AnchorPairs, second: AnchorPairs, rows: Array, in_rows: Groups | None, is_outdoors: bool
) -> tuple[Array, Array]:
    """Return (3, N) a clause's `fit`, `possible` and `sure`, and (N, 2) its anchors. Arrays within are (k, k, N)."""
    things, (one, other) = first.things[:, 0], (pairs.anchors.pick(pairs.index.T.copy()) for pairs in (first, second))
    distinct = first.rows.T[:, None] != second.rows.T
    ends = relations.nearest_stretch(things, one)[:, None], relations.nearest_stretch(things, other)
    holds = relations.between(things, *ends) * distinct
    slack = (gap(things, one) / scale(things, one))[:, None] + gap(things, other) / scale(things, other)
    snug = 1 / (1 + (slack / BETWEEN_SLACK) ** 2)
    loosely = np.maximum(holds * np.sqrt(snug), WEDGED * ((slack < WEDGED_SLACK) & distinct))
    if in_rows:
        # Among things of its own kind, "between" means its very neighbours, be it across an empty bay.
        is_next = [in_rows.steps(rows, pairs.rows.T) == 1 for pairs in (first, second)]
        snug = 1 / (1 + np.square(np.square(slack / OWN_KIND_SLACK)))
        snug = np.maximum(snug, ROW_NEIGHBOURS * (is_next[0][:, None] & is_next[1]))
        loosely = holds * snug if is_outdoors else loosely
    belief = first.belief.T[:, None] * second.belief.T
    fits = (holds * snug * belief).reshape(-1, len(rows))
    each, (i, j) = np.arange(len(rows)), np.unravel_index(fits.argmax(0), holds.shape[:2])
    sure = (holds * np.sqrt(snug) * first.trust.T[:, None] * second.trust.T).max((0, 1))
    scores = np.array([fits.max(0), (loosely * (belief > 0)).max((0, 1)), sure])
    return scores, np.column_stack([first.rows[each, i], second.rows[each, j]])


def _nearest_flanks(pairs: AnchorPairs) -> AnchorPairs:
    if pairs.rows.shape[1] <= _FLANKS:
        return pairs
    kept = np.argsort(-pairs.belief / (separation(pairs.things, pairs.others) + 0.01), 1)[:, :_FLANKS]
    kept_only = (np.take_along_axis(each, kept, 1) for each in (pairs.index, pairs.rows, pairs.belief, pairs.trust))
    return AnchorPairs(pairs.things, pairs.anchors, *kept_only)


MAX_OWNERS = 6  # nearest candidates that each counted thing may belong to
COUNT_SOFTNESS = 0.2  # difference in count that is just noticeable for "most" and "fewest"
EXACT_COUNT_TOLERANCE = 0.55  # things by which a count may be off among given boxes outdoors, for a fit of 1/e
COUNT_TOLERANCE = 0.6  # the same elsewhere
COUNT_TOLERANCE_SHARE = 0.2  # share of the stated count that adds to it there
AREA_PER_STRAY = 100  # square metres in which a survey finds one stray thing
SPEAKER_SIZE = 0.8  # metres along each side of the speaker's box
SPEAKER_REACH = 15  # units of `scale` that "on my left" reaches
MEMBER_SOFTNESS = 0.1  # difference in members that is just noticeable for "the longest row"
FLOOR_TOLERANCE = 0.28  # metres above the floor at which "on the floor" falls to 1/e
CEILING_TOLERANCE = 0.6  # metres below the ceiling at which "on the ceiling" falls to 1/e
WALL_TOLERANCE = 0.3  # metres from a wall at which "by the wall" halves


def means_many(context: QueryContext, relation: Relation) -> bool:
    """Tell whether "with cars" must mean many, because a survey finds a stray car in any car park."""
    return relation.anchors[0].plural and bool(context.scene.seen_by("lidar", "survey").any())


def by_count(context: QueryContext, relation: Relation, solution: Solution, anchors: Anchors | None) -> Clause:
    """Score "with three chairs", "the most cars" or "no lamp". Each anchor counts for the one that has it most."""
    counts, wanted = np.zeros(len(solution.candidates.rows)), relation.anchors[0].count
    if anchors:
        owners = nearest(anchors.boxes, solution.boxes, MAX_OWNERS)
        if solution.groups:
            held = solution.groups.locate(anchors.rows)[0][:, None] == owners
        else:
            held = relations.has(solution.boxes.pick(owners), anchors.boxes[:, None])
            held = held * (solution.candidates.rows[owners] != anchors.rows[:, None])
        shares = np.clip(2 * held - 0.2, 0, 1) * (held / (held.max(1, keepdims=True) + 1e-9)) ** 4
        counts += np.bincount(owners.ravel(), (shares * (anchors.belief * anchors.trust)[:, None]).ravel(), len(counts))
    exact = context.scene.is_given_outdoors
    if relation.type != "with":
        key = -counts if relation.type == "most" else counts
        possible = np.minimum(counts, 1) if relation.type == "most" else None
        force = Force.RANKS if possible is None else Force.REFUTES
        return Clause(
            phrase_of(relation), rank_probability(key, COUNT_SOFTNESS, solution.belief), FIRM, force, possible
        )
    if bound := {*BOUNDS} & {*relation.anchors[0].attributes}:
        counts = wanted + 2 * (np.minimum if "at least" in bound else np.maximum)(counts - wanted, 0)
    tolerance = EXACT_COUNT_TOLERANCE if exact else COUNT_TOLERANCE + COUNT_TOLERANCE_SHARE * wanted
    fit = np.exp(-(((counts - wanted) / tolerance) ** 2))
    if not wanted:
        is_surveyed = context.scene.seen_by("lidar", "survey").any()
        strays = np.maximum(solution.boxes.area / AREA_PER_STRAY, 1) if is_surveyed else 1
        fit = 1 - np.exp(-4 * counts / strays)  # before it is negated
    if context.scene.is_aerial and not wanted and vocabulary().category_of(relation.anchors[0].target) != "vehicle":
        return Clause(phrase_of(relation), fit, VAGUE)  # "with trees" may be around it as well as in it
    return Clause(phrase_of(relation), fit, FIRM if exact else LOOSE, Force.DECIDES if exact else Force.RANKS)


def by_speaker(context: QueryContext, relation: Relation, solution: Solution) -> Clause:
    position, heading, things = context.viewpoint.position, context.viewpoint.heading, solution.boxes
    if position is None or heading is None:
        return Clause(phrase_of(relation), None)
    places = np.column_stack([np.tile(position, (len(things.center), 1)), things.center[:, 2]])
    speaker, kind = Boxes.of(places, np.full(places.shape, SPEAKER_SIZE), np.zeros(len(places))), relation.type
    fit = beside(things, speaker, NEAR_REACH) ** 0.5
    if kind in COMPASS_POINTS:
        fit = relations.compass(things, speaker, kind, context.scene.east)
    elif kind in SIDES:  # a speaker's front is where they look, unlike that of a thing which they look at
        direction = side_direction(kind, heading if kind in ("left", "right") else -heading)
        fit = toward(things, speaker, direction) * beside(things, speaker, SPEAKER_REACH)
    if relation.min_distance is not None or relation.max_distance is not None:
        point = Boxes(speaker.center, 0 * speaker.size, speaker.yaw)
        distance = relations.at_distance(things, point, relation.min_distance, relation.max_distance)
        fit = distance * (1 if kind == "distance" else np.minimum(2 * fit, 1))
    return Clause(phrase_of(relation), fit, FIRM, Force.DECIDES)


def by_measure(context: QueryContext, word: str, solution: Solution, plan: QueryPlan) -> Clause:
    rank = plan.rank if plan.ranked is word else 1
    colors = context.scene.colors[solution.candidates.rows]
    if solution.groups and word in ("largest", "longest", "smallest", "shortest"):
        sizes = solution.groups.sizes * (-1 if word in ("largest", "longest") else 1)
        fit: Array | None = rank_probability(sizes, MEMBER_SOFTNESS, solution.belief, rank)
    else:
        fit = measure(word, solution.boxes, colors, solution.belief, rank)
    # Beside a relation, "the tall plant" more often describes than compares.
    describes = word in PLAIN and bool(plan.filters or plan.orderings)
    # Among a city's halls, any house is smaller than "the small building".
    is_vague = word in SHAPES or (word in ("small", "alone") and context.scene.seen_by("lidar", "survey").any())
    doubt = VAGUE if is_vague else LOOSE if describes else FIRM
    exact = word.startswith(("over ", "under "))
    phrase = (
        f"the {ordinal(rank)} {PLAIN.get(word, word)}" if rank > 1 else f"the {word}" if word.endswith("est") else word
    )
    return Clause(phrase, fit, doubt, Force.DECIDES if exact else Force.REFUTES if rank > 1 else Force.RANKS)


def by_surface(context: QueryContext, relation: Relation, solution: Solution) -> Clause | None:
    """Score a relation to the floor, the ceiling or a wall, which are there whether or not the map lists them."""
    anchor, kind, layout = relation.anchors[0], relation.type, context.layout
    if kind not in ("on", "near", "beside", "inside", "against", "along") or anchor.relations:
        return None
    if anchor.target in ("floor", "ground"):
        fit = np.exp(-((context.scene.clearance[solution.candidates.rows] / FLOOR_TOLERANCE) ** 2))
        return Clause(phrase_of(relation), fit, FIRM, Force.REFUTES if kind == "on" else Force.RANKS)
    if context.scene.is_outdoors or set(anchor.attributes) & COLORS:
        return None
    if anchor.target == "ceiling" and not context.scene.seen_by("camera").any():
        return Clause(phrase_of(relation), np.exp(-(layout.room.top - solution.boxes.top) / CEILING_TOLERANCE), LOOSE)
    if anchor.target == "wall":
        return Clause(
            phrase_of(relation), 1 / (1 + (layout.wall_gaps(solution.boxes).min(1) / WALL_TOLERANCE) ** 2), LOOSE
        )
    return None


def by_part(context: QueryContext, relation: Relation, solution: Solution) -> Clause | None:
    """Score "with a red roof" and the like by the colour of the whole. A roof's colour is what a survey sees."""
    anchor, rows = relation.anchors[0], solution.candidates.rows
    is_part = anchor.target in listed("parts") or anchor.target in ("wall", "seat")
    if relation.type != "with" or not is_part:
        return None
    fit = context.evidence.color_fit(anchor.attributes, rows)
    if np.isnan(fit).all():
        return Clause(phrase_of(relation), None)
    doubt, force = (FIRM, Force.DECIDES) if anchor.target in ROOFS else (VAGUE, Force.RANKS)
    return Clause(phrase_of(relation), np.nan_to_num(fit, nan=0.5), doubt, force)
