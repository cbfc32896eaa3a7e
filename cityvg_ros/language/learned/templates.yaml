# The frames of generated sentences (model-written). Their words come from lexicon.yaml and scene/vocabulary.yaml.

# {thing} is a whole description, {head} its noun phrase, {clauses} its relations, {first} and {rest} the same apart.
sentences:
  - "{thing}"
  - "{thing}"
  - "{command} {thing}"
  - "{command} {thing}"
  - "{polite} {command} {thing}"
  - "{command} {thing}, please"
  - "where {is} {thing}?"
  - "can you {command} {thing}?"
  - "do you see {thing}?"
  - "{is} there {thing}?"
  - "i am looking for {thing}"
  - "i need {thing}"
  - "it is {thing}"
with_clauses:
  - "{head} {is} {clauses}"
  - "which {noun} {is} {clauses}?"
  - "{first}, {command} {head} {rest}"
  - "{first} {is} {head} {rest}"
  - "there {is} {head}. {it} {is} {clauses}"
  - "this is {head}. {it} {is} {clauses}"
  - "{command} {head}. {it} {is} {clauses}"
  - "{head} that you want {is} {clauses}"
  - "{command} {head}, the one {clauses}"
with_two_clauses:
  - "{head} {is} {first}. {it} {is} {rest}"
  - "there {is} {head} {first}. {it} {is} {rest}"
  - "{command} {head} {first}. {it} {is} also {rest}"
# Of a thing of any kind.
anything: ["what is {clauses}?", "the thing {clauses}", "find something {clauses}", "get the object that is {clauses}"]
polite: [please, could you, "hey,", robot, i want you to, now, would you please]
joints: ["", "", "", "", "that {is}", "that {is}", "which {is}", sitting, located, directly, placed, just]

# {phrase} is the lexicon's phrase for a viewpoint.
viewpoints:
  - "{phrase} {anchor}, {sentence}"
  - "when {phrase} {anchor}, {sentence}"
  - "if you are {phrase} {anchor}, {sentence}"
  - "{sentence} when {phrase} {anchor}"

# Relations whose phrases in the lexicon do not fit between two things.
relations:
  own_left: ["on {anchor}'s left", "to {anchor}'s own left", "on {anchor}'s left side"]
  own_right: ["on {anchor}'s right", "to {anchor}'s own right", "on {anchor}'s right side"]
  faces: ["that faces {anchor}", "which faces {anchor}", "that is facing {anchor}"]
# Said from the anchor's side, by relation.
inverses:
  supports: ["with {anchor} on it", "with {anchor} on top of it", "that has {anchor} on it"]
  below: ["with {anchor} above it", "with {anchor} over it"]
  above: ["with {anchor} under it", "that has {anchor} below it"]
  with: ["with {anchor} in it", "that has {anchor} inside it"]
  beside: ["with {anchor} next to it", "with {anchor} beside it"]
  left: ["with {anchor} to the right of it"]
  right: ["with {anchor} to the left of it"]
  behind: ["with {anchor} in front of it"]
  front: ["with {anchor} behind it"]
without: ["with no {anchor} in it", "with no {anchor}", "without {anchor}", "that has no {anchor}"]
speaker: {behind: behind me, front: in front of me, left: to my left, right: on my right, closest: closest to me, near: near me}

sides:
  left: [on the left, to the left, on the far left, on the left side, furthest to the left]
  right: [on the right, to the right, on the far right, on the right side, furthest to the right]
  middle: [in the middle, in the center]
  corner: [in the corner, in a corner]
  end: [at the end, on the end]
  front: [at the front]
  behind: [at the back]
  north: [in the north]
  south: [in the south]
ranked: [left, right, north, south, east, west]
directions: [north, south, east, west, northeast, northwest, southeast, southwest, left, right]

metres: [" m", m, " metres", " meters"]

# Of made-up words, for names and unknown nouns.
syllables: [ash, bel, cor, dun, el, fen, gar, hol, is, kel, lin, mar, nor, ost, per, ros, sel, tern, ul, ver, wick, ton,
            by, ford, ham, ley, a, o, den, mont]
