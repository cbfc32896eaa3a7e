# Words whose role depends on their neighbours. The first rule that fits gives the word a new tag, and maybe a value.
# `word`, `before` and `after` each list texts, <tags> and *endings, of which one must fit; those with "!" must not.
# Sections of the lexicon, and the sets here, are named with "@".
sets:
  determiner: <definite>, <indefinite>
  quality: <color>, <measure>, <adjective>, <unknown>
  noun: <noun>, <name>, <part>, <group>
  modifier: "@quality, @noun, <ordinal>, <number>, <other>, <side>, <emphasis>"
  opening: "@determiner, @quality, <ordinal>, <number>"  # a noun phrase has begun
  compass: north, south, east, west, northeast, northwest, southeast, southwest
rules:
  - {word: right to, before: "!<definite>", tag: link, value: to}  # go right to the door
  - {word: "<noun>, <unknown>", after: shaped, tag: adjective}  # fan-shaped
  - {word: "body, stretch, expanse, pool", after: of, tag: container}
  - {word: "@steps", before: "<number>, one", tag: step}  # two spaces
  - {word: of, before: "pair, couple, <container>", after: "@modifier, very", tag: filler}
  - {word: right, before: "!@determiner, !<link>, !<measure>", after: <relation>, tag: filler}  # right next to
  - {word: left, before: "i, we, you, someone, somebody, was, were, been", tag: filler}
  - {word: "olive, lime, orange, cream, charcoal, gold, ivory", after: "<unknown>, !*ing, !*ed", tag: noun}  # olive oil
  - {word: cream, before: ice, tag: unknown, value: cream}
  - {word: round, before: "!@opening", after: "<definite>, <name>", tag: relation, value: near}  # the chairs round the table
  - {word: gone, before: "@noun, <unknown>", after: <stop>, tag: filler}  # where has it gone?
  - {word: light, after: "<color>, <adjective>", tag: color, value: pale}
  - {word: "looking, heading, driving, walking", after: "@compass", tag: viewpoint, value: facing}
  - {word: in height, before: <ordinal>, tag: measure, value: tallest}
  - {word: in length, before: <ordinal>, tag: measure, value: longest}
  - {word: in size, before: <ordinal>, tag: measure, value: largest}
  - {word: where, before: "@noun, <pronoun>", tag: relative}
  - {word: stand, before: "*s, !@determiner", tag: copula}
  - {word: "meets, crosses", before: <name>, tag: break, value: and}
  - {word: "off", after: <name>, tag: relation, value: near}
  - {word: "off", before: "<stop>, <comma>, <filler>", after: <definite>, tag: relation, value: near}
  - {word: over, after: "to, here, at, in, on", tag: filler}
  - {word: can, after: "be, also, see, find", tag: filler}
  - {word: one, before: "!@opening", after: "* of, set, side", tag: filler}  # one end of
  - {word: one, before: "<relation>", after: "<link>, !to, !from", tag: filler}  # in one of the shelves
  - {word: "@pieces", before: <noun>, after: "!@quality, !<noun>", tag: filler}  # window pane
  - {word: "back, front, top, bottom", before: "@quality", after: "<stop>, <break>, <comma>", tag: part, value: body}
  - {word: "*ly", is: unknown, after: "@quality, <filler>", tag: container}  # brightly lit
  - {word: "*ly", is: unknown, before: "!@opening, !<stop>, !<command>, !<relation>", tag: container}
  - {word: "can, stand, park, water", before: "!@determiner, !@modifier, !<relation>, !of, !still, !open", after: "@determiner", tag: command}
  - {word: "can, stand, park, water", before: "!@determiner, !@modifier, !<relation>, !of, !still, !open", after: "!<stop>", tag: filler}
  - {word: one, before: "!@opening", after: "@quality, @noun, @steps", tag: number, value: "1"}
  - {word: that, before: "!<noun>", after: "<noun>, <color>, <measure>, <adjective>", tag: definite}
  - {word: "which, what", before: "<stop>, <comma>, <filler>", after: "@quality, @noun, <pronoun>", tag: definite}
  - {word: whose, tag: definite}
  - {word: column, after: of, tag: group, value: row}
  - {word: column, before: "<side>, <ordinal>", tag: group, value: row}
  - {word: "<command>, <placing>", before: "@opening", after: "@quality, <noun>, !*ing, !*ed", tag: adjective}  # the open door
  - {word: <room>, after: "@quality, <noun>, !*ing, !*ed", tag: adjective}  # the kitchen window
  - {word: open, before: "<copula>, <filler>, <break>, <measure>", after: "!@determiner", tag: adjective}
  # "Covering the table" places a thing by the table; "polish the table" asks for it.
  - {word: "*ing, *s", is: unknown, before: "!@opening", after: "@determiner", tag: verb, value: near}
  - {word: <unknown>, before: "<noun>, <copula>, <relative>", after: "@determiner", tag: verb, value: near}
  - {word: <unknown>, before: "!@opening", after: "@determiner", tag: verb, value: find}
  - {word: "<place>, <unknown>", before: "!<noun>", after: of, tag: container}  # a roll of paper
