# The words that the parser knows besides nouns, which are in scene/vocabulary.yaml.
# Entries are separated by commas, and the longest match wins.

# A phrase that links a thing to an anchor.
relations:
  near: >-
    near, nearby, near to, next to, beside, besides, by, close to, close by, over by, over near, adjacent to, adjacent, alongside, along,
    against, touching, around, surrounding, at, up to, attached to, connected to, neighboring, neighbouring, toward, towards,
    side of, end of, foot of, head of, edge of, corner of, among, amongst, into, tucked into, pushed into, pushed in
  closest: closest to, closes to, closet to, nearest to, closer to, nearer to, closest from, nearest, closest, closer, nearer
  farthest: >-
    farthest from, furthest from, farther from, further from, farthest away from, furthest away from, farther away from,
    further away from, farthest to, furthest to, far from, far away from, away from, most distant from, farthest, furthest,
    farther, further
  "on": on, on top of, ontop of, atop, upon, onto, supported by, top of, on the top of
  supports: supporting, holding, holds, supports
  above: above, over, on above, higher than
  below: below, under, underneath, beneath, lower than, bottom of
  inside: in, inside, inside of, within
  with: with, has, have, having, containing, contains, showing, shows, surrounded by, covered in, covered with, filled with, full of, lined with
  between: between, in between, inbetween, flanked by
  left: left of, left side of, left hand side of, left hand of, left from, left to, left end of, left corner of, its left
  right: right of, right side of, right hand side of, right hand of, right from, right end of, right corner of, its right
  front: in front of, infront of, front of, in the front of, before
  behind: behind, in back of, back of, in the back of, on the back of, at the back of, beyond
  across: across from, across, opposite, opposite of, opposite to, opposite from, opposite side of, other side of, faces
  middle: middle of, center of, centre of
  north: north of
  south: south of
  east: east of
  west: west of
  northeast: northeast of
  northwest: northwest of
  southeast: southeast of
  southwest: southwest of
  distance: distance from
  along: along the length of
  against: up against
  corner: in the corner of
  end: at the end of
  own_left: own left
  own_right: own right
  faces: turned toward
  most: with the most
  fewest: with the fewest

# A phrase that says where the speaker is or looks. It gives left and right their meaning.
viewpoints:
  facing: >-
    facing, face, looking at, look toward, look towards, looking toward, looking towards, you look at, staring at, viewing,
    facing toward, facing towards, looking into, looking out
  standing_at: >-
    stand at, standing at, stand by, standing by, stand in, standing in, standing in front of, stand in front of, entering,
    enter, you walk in, walking in, you come in, coming in, you are sitting on, you were sitting on, you sit on, you sit at,
    you are sitting at, you are lying on, you were lying on
  back_to: your back to, my back to, back turned to, facing away from

# A word that places a thing among its like, with no anchor.
sides:
  left: left, leftmost, left most, left hand, lefthand, far left, furthest left, farthest left, left side, left hand side
  right: right, rightmost, right most, right hand, righthand, far right, furthest right, farthest right, right side, right hand side
  middle: middle, center, centre, central
  corner: corner
  north: northernmost
  south: southernmost
  east: easternmost
  west: westernmost

# Attributes that are measured on the box.
measures:
  large: big, bigger, biggest, large, larger, largest, huge, giant
  small: small, smaller, smallest, little, tiny
  tall: tall, taller, tallest
  short: short, shorter, shortest
  long: long, longer, longest, wide, wider, widest
  narrow: narrow, narrower, narrowest, thin, thinner, skinny, slim
  high: high, higher, highest, upper, top, topmost, uppermost, overhead
  low: low, lower, lowest, bottom

colors:
  black: black
  white: white, off white
  gray: gray, grey, silver, charcoal
  brown: brown
  beige: beige, tan, cream, khaki
  red: red, maroon, burgundy, crimson
  orange: orange
  yellow: yellow, gold, golden
  green: green, olive, lime
  blue: blue, navy, teal, turquoise
  purple: purple, violet
  pink: pink
  dark: dark, darker, darkest
  pale: pale, lighter, lightest, light colored, light coloured

# Attributes that only the picture can judge. Any unknown word before a noun counts as one too.
adjectives: >-
  wooden, wood, metal, metallic, steel, stainless, plastic, glass, leather, fabric, wicker, marble, ceramic, round, circular,
  oval, square, rectangular, rectangle, curved, flat, empty, full, closed, striped, checkered, patterned, padded,
  cushioned, armless, frosted, shiny, clear, bright, colorful, soft, old, new, double, single, modern, plain, built in, lone, stand alone

ordinals:
  "1": first, 1st
  "2": second, 2nd
  "3": third, 3rd
  "4": fourth, 4th
  "5": fifth, 5th
  "6": sixth, 6th
  "7": seventh, 7th
  "8": eighth, 8th
  "9": ninth, 9th
  "10": tenth, 10th

numbers: two, three, four, five, six, seven, eight, nine, ten, both, several, pair, couple, many, multiple, few
definite: the, my, your, our, his, her, their, this, these, those
indefinite: a, an, some, any, all, each, every
others: other, another, others
pronouns: it, its, they, them, itself, one, ones, object, item, thing, something, anything, what, target
negations: not, no, isnt, arent, without, doesnt, never, nothing, neither, nor
copulas: is, are, was, were, be, sits, stands, lies, hangs, rests
relatives: that, which, thats, who, whose
breaks: and, but, then, so, or, also, while, when, if, as, because

# A verb whose object is the thing asked for.
commands: >-
  find, locate, choose, select, pick, pick up, get, grab, fetch, bring, take, go to, go, come to, drive to, navigate to, move to,
  walk to, head to, show, open, close, shut, look at, look for, looking for, search for, want, where, wheres, hand me, give me,
  point to, point at, identify, approach, turn on, turn off, switch on, switch off, check, check on, clean, wipe, water, inspect,
  sit on, sit in, sit at, knock on, wait by, wait at, meet, pull out, use, read, clear away, empty the

# A verb whose destination, not its object, is the thing to find: "put my coat on the chair".
placings: put, place, hang, drop, deliver, throw, lay

# Parts of a room or a sentence that are no object.
places: >-
  room, area, space, scene, kitchen, bathroom, bedroom, office, living room, lounge, garage, hallway, here, there, side, sides, end,
  way, front, back, rear, part, row, set, group, stack, line, direction, view, position, shape, color, colour, size, kind, type,
  bunch, pile, piece, section, edge, half, level, surface, bit, lot, viewer

fillers: >-
  i, im, id, ill, me, we, us, you, youre, youll, he, she, please, thanks, thank, could, can you, you can, can be, i can, would, will, should, may, might,
  must, do, does, did, to, for, of, from, about, up, down, out, off, away, just, very, really, quite, directly, immediately,
  partly, partially, fully, completely, immediate, slightly, almost, exactly, only, most, more, than, too, well, now, again, still, somewhere, anywhere, how, see,
  seen, saw, need, needs, like, looks, look, appears, seems, located, situated, positioned, placed, sitting, standing, lying, laying,
  hanging, hung, resting, leaning, mounted, parked, pushed, tucked, pulled, sit, set up, found, made, shaped, colored, coloured, sized,
  being, been, leave, correct, desired, theres, hey, hi, hello, ok, okay, yes, same, similar, far, straight, together, alone,
  goes, leads, runs, through, tell, let, lets, try, help, move, turn, make, keep, wait, had, anyone, someone, where is

irregular_plurals: {shelves: shelf, bookshelves: bookshelf, knives: knife, leaves: leaf, mice: mouse, feet: foot}

# What a relation becomes when it is said from the anchor's side: "the table with a lamp on it".
inverses:
  "on": supports
  supports: "on"
  above: below
  below: above
  inside: with
  left: right
  right: left
  front: behind
  behind: front
  north: south
  south: north
  east: west
  west: east
  near: near
  closest: near
  across: across
