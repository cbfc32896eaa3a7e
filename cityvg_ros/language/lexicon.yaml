# The words that the parser knows besides nouns, which are in scene/vocabulary.yaml.
# Entries are separated by commas, and the longest match wins.

# A phrase that links a thing to an anchor.
relations:
  near: >-
    near, nearby, near to, near by, by, close to, close by, over by, over near, around, surrounding, surround, surrounds, toward,
    towards, among, amongst, amid, outside, outside of, past, not far from, in the vicinity of, diagonal to, diagonal from
  beside: >-
    next to, nest to, beside, besides, adjacent to, adjacent, adjoining, touching, touches, at, up to, attached to, connected to,
    neighboring, neighbouring, side of, edge of, into, tucked into, pushed into, pushed in, tucked in, bordering,
    borders, next door to, side by side with, on one side, on the other side, on the other, on its other side, on one side of, flanking
  against: against, up against, leaning on, backed up to, back to, with its back to, with their backs to
  along: along, alongside, along side, lining, parallel to
  closest: >-
    closest to, closes to, closet to, nearest to, closer to, nearer to, closest from, nearest, closest, closer, nearer, most close to,
    shortest distance from, shortest distance to, least distance from, shortest walk from, shortest drive from
  farthest: >-
    farthest from, furthest from, farther from, further from, farthest away from, furthest away from, farther away from,
    further away from, farthest to, furthest to, far from, far away from, away from, most distant from, farthest, furthest,
    farther, further, most distant, distant from, farthest away, furthest away, farther away, further away,
    greatest distance from, longest distance from, longest walk from
  except: other than, except, except for, apart from, excluding
  distance: distance from, distance of
  "on": on, on top of, on top, on its top, ontop of, atop, upon, onto, supported by, top of, on the top of
  supports: supporting, holding, holds, supports
  above: above, over, on above, higher than
  below: below, under, underneath, beneath, lower than, bottom of
  inside: in, inside, inside of, within, part of, belongs to
  with: >-
    with, has, have, having, containing, contains, contain, includes, including, featuring, features, showing, shows, surrounded by,
    covered in, covered with, filled with, full of, lined with, encircled by, bordered by, topped with
  most: >-
    where the most, with the most, with most, has the most, has most, have the most, holds the most, holding the most, contains the most,
    containing the most, with more, has more, with the largest number of, with the highest number of, with the greatest number of,
    largest number of, highest number of, greatest number of, biggest number of
  fewest: >-
    where the fewest, with the fewest, with fewest, has the fewest, has fewest, holds the fewest, holding the fewest, contains the fewest,
    containing the fewest, with the least, has the least, with fewer, has fewer, with less, with the smallest number of,
    with the lowest number of, smallest number of, lowest number of, least number of, fewest
  between: >-
    between, in between, inbetween, flanked by, sandwiched by, on either side, on both sides, on each side, on either side of,
    on both sides of, on each side of
  left: left of, left side of, left hand side of, left hand of, left from, left to, left end of, left corner of, its left, their left
  right: >-
    right of, right side of, right hand side of, right hand of, right from, right end of, right corner of, its right, their right, right to
  own_left: own left, own left of, own left side, own left side of, its own left
  own_right: own right, own right of, own right side, own right side of, its own right
  front: in front of, infront of, front of, in the front of, before, in front, its front, ahead of, out front of, front side of
  behind: behind, in back of, back of, in the back of, on the back of, at the back of, beyond, rear of, round the back of, around the back of, back side of, its back
  across: >-
    across from, across, opposite, opposite of, opposite to, opposite from, opposite side of, other side of, opposite side from,
    opposite wall of, opposite wall from, opposite end of, far side of, on the other side of, on the opposite side of, on the far side of
  faces: faces, faces toward, faces towards, turned toward, turned towards, pointing at, pointing toward, pointing towards
  in_line: same wall as, same wall with, same side as, in line with, same row as, same line as, same side of the room as
  middle: middle of, center of, centre of
  corner: corner of, corner where, junction of, intersection of, intersection with, junction with
  end: end of, ends of, foot of, head of
  north: north of, north from, north side of, north bank of, north shore of, north edge of, north bank, northern side of, north end of, northern end of, its north
  south: south of, south from, south side of, south bank of, south shore of, south edge of, south bank, southern side of, south end of, southern end of, its south
  east: east of, east from, east side of, east bank of, east shore of, east edge of, east bank, eastern side of, east end of, eastern end of, its east
  west: west of, west from, west side of, west bank of, west shore of, west edge of, west bank, western side of, west end of, western end of, its west
  northeast: northeast of, north east of, northeast from, north east from
  northwest: northwest of, north west of, northwest from, north west from
  southeast: southeast of, south east of, southeast from, south east from
  southwest: southwest of, south west of, southwest from, south west from

# A phrase that says where the speaker is or looks. It gives left and right their meaning.
viewpoints:
  facing: >-
    facing, face, looking at, look toward, look towards, looking toward, looking towards, you look at, staring at, viewing,
    facing toward, facing towards, looking into, looking out, standing in front of, stand in front of, you are using, looking directly at,
    looking straight at, you were facing, you are facing, you face, face toward, face towards, you look, when looking, i look at
  standing_at: >-
    start at, starting at, start from, starting from, stand at, standing at, stand by, standing by, stand in, standing in, stand on, standing on, entering, enter, you walk in,
    walking in, walking into, you walk into, you come in, coming in, coming from, walking from, driving from, heading from, approaching from, you are sitting on, you were sitting on, you sit on,
    you sit at, you are sitting at, you are sitting in, you are lying on, you were lying on, you are laying on, viewed from, seen from, view it from, viewing it from, see it from,
    looking from, viewing from, you are at, i am at, im at, youre at, point of view of, viewpoint of, perspective of
  back_to: your back to, my back to, back turned to, facing away from, your back is to, your back is against, your back against

# A word that places a thing among its like, with no anchor.
sides:
  left: >-
    left, leftmost, left most, most left, left hand, lefthand, far left, furthest left, farthest left, left side, left hand side, left end,
    left to right, furthest to the left, farthest to the left, further left, farther left
  right: >-
    right, rightmost, right most, most right, right hand, righthand, far right, furthest right, farthest right, right side, right hand side,
    right end, right to left, furthest to the right, farthest to the right, further right, farther right
  front: front, frontmost
  behind: back, rear, rearmost, backmost
  middle: middle, center, centre, central, centered, centred, halfway
  corner: corner
  end: end, outer, outermost
  north: north, northern, northernmost, northmost, northerly, north end, northern end, north to south, furthest north, farthest north
  south: south, southern, southernmost, southmost, southerly, south end, southern end, south to north, furthest south, farthest south
  east: east, eastern, easternmost, eastmost, easterly, east end, eastern end, east to west, furthest east, farthest east
  west: west, western, westernmost, westmost, westerly, west end, western end, west to east, furthest west, farthest west
  northeast: northeast, north east, northeastern, north eastern, northeasternmost
  northwest: northwest, north west, northwestern, north western, northwesternmost
  southeast: southeast, south east, southeastern, south eastern, southeasternmost
  southwest: southwest, south west, southwestern, south western, southwesternmost

# Attributes that compare a thing with its like. The plain forms may only describe it; the others single it out.
measures:
  large: big, large, huge, giant, massive, vast, enormous
  largest: bigger, biggest, larger, largest, largest footprint, biggest footprint, largest area
  small: small, little, tiny
  smallest: smaller, smallest, tiniest, littlest, smallest footprint, smallest area
  tall: tall
  tallest: taller, tallest
  short: short
  shortest: shorter, shortest, least tall
  long: long, wide
  longest: longer, longest, wider, widest
  narrow: narrow, thin, skinny, slim, slender
  narrowest: narrower, narrowest, thinner, thinnest, skinnier
  high: high, overhead, elevated, raised, high up, suspended
  highest: higher, highest, upper, top, topmost, uppermost, top most, up top, higher up, top of the pile, top of the stack, on top of the pile, on top of the stack
  low: low
  lowest: lower, lowest, bottom, bottommost, bottom most, bottom of the pile, bottom of the stack
  darkest: darker, darkest, blackest
  palest: lighter, lightest, paler, palest, brighter, brightest, whitest
  reddest: redder, reddest
  greenest: greener, greenest
  bluest: bluer, bluest
  alone: >-
    alone, lone, by itself, on its own, isolated, solitary, stand alone, standalone, by themselves, apart from the others, detached,
    away from the others, away from the rest, separate from the others
  round: round, circular, circle
  square: square, squarish
  rectangular: rectangular, rectangle, oblong
  oval: oval

colors:
  black: black, blackish
  white: white, off white, whitish, ivory
  gray: gray, grey, charcoal, grayish, greyish
  silver: silver
  brown: brown, brownish
  beige: beige, tan, cream, khaki
  red: red, maroon, burgundy, crimson, reddish
  orange: orange
  yellow: yellow, gold, golden, yellowish
  green: green, olive, lime, greenish
  blue: blue, navy, teal, turquoise, bluish, blueish, aqua, cyan
  purple: purple, violet
  pink: pink, magenta
  dark: dark
  pale: pale, light colored, light coloured

# Attributes that only the picture can judge. Any unknown word before a noun counts as one too.
adjectives: >-
  wooden, wood, metal, metallic, steel, stainless, plastic, glass, leather, fabric, wicker, marble, ceramic, brick, stone, concrete,
  curved, flat, empty, vacant, busy, crowded, packed, full, closed, striped, checkered, patterned, padded, cushioned, armless, frosted, shiny, clear, bright,
  colorful, multicolored, multi colored, soft, old, new, double, single, modern, plain, built in, residential, grassy, l shaped, u shaped,
  wall mounted, floor to ceiling, floor standing, medium, twin, football, soccer, baseball, sports, training, paved, unpaved, deserted, unused, seater

cardinals: >-
  zero, one, two, three, four, five, six, seven, eight, nine, ten, eleven, twelve, thirteen, fourteen, fifteen, sixteen, seventeen,
  eighteen, nineteen, twenty
tens: {thirty: 30, forty: 40, fifty: 50, sixty: 60, seventy: 70, eighty: 80, ninety: 90, hundred: 100, dozen: 12, pair: 2, both: 2}
# Negative ones count from the far end.
ordinals:
  "1": first
  "2": second
  "3": third
  "4": fourth
  "5": fifth
  "6": sixth
  "7": seventh
  "8": eighth
  "9": ninth
  "10": tenth
  "11": eleventh
  "12": twelfth
  "13": thirteenth
  "14": fourteenth
  "15": fifteenth
  "16": sixteenth
  "17": seventeenth
  "18": eighteenth
  "19": nineteenth
  "20": twentieth
  "30": thirtieth
  "-1": last, final
  "-2": second last, second to last, second from last, next to last, penultimate, last but one
  "-3": third last, third to last, third from last

# Metres in each unit. A storey measures only height.
units:
  1: m, metre, metres, meter, meters
  1000: km, kilometre, kilometres, kilometer, kilometers
  0.01: cm, centimetre, centimetres, centimeter, centimeters
  0.3048: ft, foot, feet
  0.0254: inch, inches
  0.9144: yd, yard, yards
storeys: story, stories, storey, storeys, floors
dimensions: {tall: "tall, high, in height", long: "long, in length", wide: "wide, in width"}
# What makes a distance a limit. With none of these it is an estimate.
bounds:
  at most: >-
    within, less than, under, at most, no more than, not more than, up to, closer than, no further than, no farther than, inside,
    not further than, not farther than, nearer than, fewer than
  at least: more than, over, at least, beyond, further than, farther than, no closer than, no less than, upwards of
# What is counted along a row: "two spaces to the left of the van".
steps: space, spot, bay, place, position, slot, step, stall

numbers: several, couple, many, multiple, few, various, numerous, lots of, a lot of
definite: the, my, your, our, his, her, their, its, this, these, those
indefinite: a, an, some, any, all, each, every
others: other, another, others, identical, matching, rest, next
# Words that tell a thing from one that was spoken of earlier.
contrasts: other, another, different, previous, former, latter, same, wrong, remaining, spare, usual, alternative, next
# Words for places that a map does not tell apart.
elsewhere: >-
  upstairs, downstairs, next door, outside, outdoors, indoors, basement, cellar, attic, loft, mezzanine, upper deck, at home, at work, elsewhere,
  overseas, abroad, yonder, offsite
storey_names: ground, top, upper, lower, bottom, main, next, other, another, different, highest, lowest
pronouns: it, they, them, itself, one, object, item, thing, something, anything, what, target, option
# Other ways to say "the one".
ones: mine, ours, yours, hers, theirs, whichever
neighbours: neighbor, neighbour
negations: not, no, nt, isnt, arent, without, doesnt, dont, never, nothing, neither, nor, ignore, rather than, instead of
copulas: is, are, was, were, be, am, sits, stands, lies, hangs, rests, sets, leans, stood, sat, means, called, named, known as
relatives: that, which, thats, who, whose
breaks: and, but, then, so, or, also, while, when, if, as, because, until, once, since, unless, whereas, though, although
links: of, from, to, out of
emphases: correct, desired, in question

# A verb whose object is the thing asked for, whatever was named before.
choices: choose, chose, select, pick, click, want, need, looking for, look for, mean, after
# A verb whose object is the thing asked for, unless a choice follows.
commands: >-
  find, locate, pick up, pick out, get, grab, fetch, bring, take, go to, go, come to, drive to, navigate to, move to, walk to, head to, show,
  open, close, shut, look at, search for, where, where is, where are, wheres, hand me, give me, point to, point at, point out, identify, approach, turn on,
  turn off, switch on, switch off, check, check on, clean, wipe, inspect, sit on, sit in, sit at, knock on, stop at, stop by, wait by, wait at,
  meet, pull out, push in, push, pull, take a photo of, take a picture of, scan, use, read, clear away, empty the, take me to, guide me to, lead me to, bring me to, highlight, mark,
  head over to, go over to, walk over to, drive over to, walk up to, drive up to, go up to, drive down, walk down, follow, get me to, get to, head for, you will see, youll see, you reach, you get to, you come to,
  you will find, youll find, fly, fly to, fly over, fly over to, fly across, fly above, hover, hover over, hover above, land on, land at,
  land in, stop over, drop down to, descend to, orbit, survey the, photograph the, film the, take photos of, take pictures of,
  some photos of, some pictures of, few photos of, few pictures of, need a photo of, need a picture of, a look at, zoom in on,
  stop above, fly along, fly around, map the, to land, take the drone, send the drone, fly the drone

# A verb whose destination, not its object, is the thing to find: "put my coat on the chair".
placings: put, place, hang, drop, deliver, throw, lay

# Nouns for several things, in a line or just together.
groups:
  row: row, line, queue
  group: group, cluster
# Nouns for the scene as a whole, or a zone of it. The kinds of room are read as such too.
rooms: woods, forest, woodland, parkland, campus, room, scene, map, apartment, image
# Zones that things of one kind mark out.
zones:
  woods: tree
  forest: tree
  woodland: tree
  parkland: lawn
  campus: building
# The storeys that a map of several can tell apart. People do not agree on which is the first or the second.
levels:
  upstairs: upstairs, upper floor, upper storey, upper story
  downstairs: downstairs, lower floor, lower storey, lower story
  top floor: top floor, top storey, top story, highest floor
  ground floor: ground floor, ground storey, ground story
# Words for a place or an aspect, which are no object.
places: >-
  area, space, spot, bay, here, there, side, way, part, set, stack, direction, view, position, shape, color, colour, size, kind, type,
  bunch, pile, piece, section, portion, edge, half, level, surface, bit, viewer, observer, prism, tone, kerb, curb, roadside, patch, strip, riverbank, shore,
  height, length, width, number, total
# Parts that are no object of their own in a list of boxes. Their colour speaks for the whole.
parts: >-
  roof, rooftop, facade, chimney, leg, arm, armrest, arm rest, backrest, base, frame, lid, knob, hinge, trim, backside, stripe, pattern, design,
  cover, sheet, bedding, upholstery, finish, paint, tabletop, table top, border, body
# After a noun, these still mean that thing: "window pane".
pieces: pane, panel, unit, frame, head, set, top, surface, area, piece, section, cube, roll
# What an adjective may be said of in place of the thing: "a brown colour".
aspects: color, colour, shape, size, prism, kind, type, tone, side, edge, surface, part, section, half, portion, level
# Before a direction, these say that the thing is also near: "just north of".
closeness: just, directly, immediately, immediate, right
# Fillers that may stand among the adjectives of a noun.
joiners: shaped, colored, coloured, sized, roofed, painted, parked, very, most, only, same
# Last words of names. After a word that is not known, they make a name even in lower case.
name_endings: >-
  street, road, lane, avenue, drive, boulevard, terrace, square, crescent, close, court, place, way, park, hall, house, building, tower,
  center, centre, depot, clinic, hospital, library, school, college, university, church, chapel, station, hotel, inn, museum, market,
  mall, bank, pharmacy, bakery, cafe, restaurant, theatre, theater, cinema, stadium, arena, bridge, warehouse, office, store, shop,
  plaza, academy, institute, gym, garage, works, mill, factory, supermarket, gallery, surgery, lodge, gardens
# How the words of a name are shortened.
abbreviations:
  street: st, str
  saint: st
  road: rd
  avenue: ave, av
  lane: ln
  drive: dr
  doctor: dr
  boulevard: blvd
  building: bldg, bld
  court: ct
  place: pl
  square: sq
  terrace: ter
  crescent: cres
  highway: hwy
  parkway: pkwy
  park: pk
  mount: mt
  center: ctr, centre
  centre: ctr, center
  theater: theatre
  theatre: theater
  station: stn
  department: dept
  headquarters: hq
  warehouse: whse
  market: mkt
  tower: twr
  house: hse, ho
  gardens: gdns
  company: co
  international: intl
  national: natl
  north: "n"
  south: s
  east: e
  west: w

fillers: >-
  i, im, id, ill, me, we, us, you, youre, youll, youve, he, she, please, thanks, thank, could, can you, you can, can be, i can, would, will, should,
  may, might, must, do, does, did, for, about, approximately, roughly, up, down, out, off, away, just, very, really, quite, directly,
  immediately, partly, partially, fully, completely, immediate, slightly, almost, exactly, only, most, more, than, too, well, now, again,
  still, somewhere, anywhere, how, see, seen, saw, needs, like, looks, look, looking, appears, seems, located, situated, positioned, placed,
  sitting, standing, lying, laying, hanging, hung, resting, leaning, mounted, affixed, installed, attached, parked, pushed, tucked, pulled,
  sit, set up, found, made, shaped, colored, coloured, sized, roofed, painted, being, been, leave, hey, hi, hello, ok, okay, yes, same,
  similar, far, straight, together, goes, going, leads, runs, through, tell, let, lets, try, help, move, turn, make, keep, wait, had,
  anyone, count, counting, counted, starting, start, due, sandwiched, wedged, squeezed, much, relatively, in color,
  in colour, in shape, in size, ahead, leading, head, come, walk, drive, cross over, straight over, cross, pass, reach, arrive, meeting, compare, think, know, remember,
  believe, guess, got, park it, ranks, nose to tail, yet, even, actually, currently, already, always, maybe, perhaps, probably, else, such,
  back to back, end to end, neatly, side by side, lined up, stacked, turned, used, all the way, over there, out there

irregular_plurals: {shelves: shelf, bookshelves: bookshelf, knives: knife, leaves: leaf, mice: mouse, feet: foot}

# What a relation becomes when it is said from the anchor's side: "the table with a lamp on it".
inverses:
  "on": supports
  supports: "on"
  above: below
  below: above
  inside: with
  with: near
  left: right
  right: left
  front: behind
  behind: front
  north: south
  south: north
  east: west
  west: east
  northeast: southwest
  southwest: northeast
  northwest: southeast
  southeast: northwest
  near: near
  beside: beside
  against: beside
  along: beside
  between: beside
  middle: with
  corner: with
  end: beside
  faces: near
  closest: near
  across: across
  in_line: in_line
  distance: distance
