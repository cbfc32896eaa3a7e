# How people speak of land that they see from above. The rules are those of paraphrases.yaml, for a survey's map alone.
sets:
  end: '(?=\s*[.;,!?]), $'
  tract: area, region, zone, space, ground, land, patch, strip, stretch, expanse, swath, swathe, tract, plot, piece, section, sea
  map: map, scene, image, picture, photo, survey, site, area, tile, scan
  point: north, south, east, west
  side: edge, side, part, corner, end, half, portion, section, quadrant, boundary, border, margin
  trees: trees, conifers, evergreens, pines, poplars, firs, oaks
  look: (?!of |the |an? |with |in |and |or )[\w-]+
  hedging: mostly, mainly, largely, nearly, fairly, somewhat, rather, slightly, entirely, completely, partly, roughly, prominent, distinctive
rules:
  - ['\b<hedging> (?!than)', ""]
  - ['\b(north|south)[ -](east|west)', '\1\2']
  # A map has north up.
  - ['\b(?:top|upper)[ -]left(?:[ -]hand)?(?= <side>\b| of the <map>\b)', northwest]
  - ['\b(?:top|upper)[ -]right(?:[ -]hand)?(?= <side>\b| of the <map>\b)', northeast]
  - ['\b(?:bottom|lower)[ -]left(?:[ -]hand)?(?= <side>\b| of the <map>\b)', southwest]
  - ['\b(?:bottom|lower)[ -]right(?:[ -]hand)?(?= <side>\b| of the <map>\b)', southeast]
  - ['\b(?:top|upper)(?= (?:<side> )?of the <map>\b)', north]
  - ['\b(?:bottom|lower)(?= (?:<side> )?of the <map>\b)', south]
  - ['\bleft(?= (?:<side> )?of the <map>\b)', west]
  - ['\bright(?= (?:<side> )?of the <map>\b)', east]
  - ['\b(?:in|at|on|near|along|towards?|by) the (?:far |very |extreme )?(<point>{1,2})(?:ern)?(?: <side>)? of the (?:\w+ )?<map>\b', 'in the \1']
  - ['\b(?:in|at|on|near|along|towards?|by) the (?:far |very |extreme )?(<point>{1,2})(?:ern)? <side>\b(?! of)', 'in the \1']
  - ['\b(?:in|at|on|off|near|by) the (<point>{1,2})(?:ern)? (?:corner|tip) of\b', 'just \1 of']
  - ['\b(?:along|on|at) the (<point>{1,2})(?:ern)? (?:edge|border|boundary|bank|shore) of\b', 'just \1 of']
  - ['\b(?:that |which )?(?:running|runs|stretching|stretches|oriented) (?:from )?<point>{1,2}(?: to |[ -/]|\N{EN DASH})<point>{1,2}\b ?', ""]
  - ['\b(?:north[-/]south|east[-/]west|west[-/]east) ', ""]
  - ['(?<=\w) (?:on|in) the (?:whole |entire )?(?:map|scene|image|survey)\b', ""]
  - ['\b(?:heart|very (?:centre|center|middle)) of\b', middle of]
  - ['(?<=\w),? on the (?:far|other|opposite) side of (?![\w ]* from )', ", across "]
  # Land is named by what covers it.
  - ['\bbody of (?:<look> )?water\b', water]
  - ['\b(?:strip|belt|band|avenue|lane|column|string|line|border|screen)(s?) of ((?:<look> ){0,2})<trees>\b', 'row\1 of \2trees']
  - ['\b(?:stand|clump|grove|copse|mass|block|patch|area|thicket|expanse|stretch)(s?) of ((?:<look> ){0,2})<trees>\b', '\2woodland']
  - ['\b(?:wooded|forested|forest|woodland|tree-covered) <tract>\b', woodland]
  - ['\b(?:green|grassy|grass|grass-covered|lawn) (?:area|patch|expanse|strip|stretch|space|rectangle|triangle)\b', green field]
  - ['\bopen (?:area|space|ground|land)\b', field]
  - ['\b(?:paved|asphalt|tarmac|concrete|gravel) (?:space|patch|expanse|surface|pad|slab|square|plaza|yard|apron|rectangle)\b', paved area]
  - ['\b(?:pad|slab|plaza|forecourt)\b', paved area]
  - ['\b<tract> of (?=(?:<look> ){0,3}(?:grass|lawn|turf|asphalt|tarmac|water|forest|woods|woodland|meadow|grassland)\b)', ""]
  - ['\b(?:office|apartment|residential) block\b|\bfield ?house\b|\bindoor (?:practice |sports |training )?(?:arena|field|facility|centre|center)\b', building]
  - ['\b(?:stadium|arena)(?:''s)? (?:bowl|complex)\b', stadium]
  - ['\b(?:surrounded|enclosed|encircled|ringed) by (?:the )?(?:<look> ){0,2}(?:stands|grandstands|bleachers|seating|seats)\b', inside the stadium]
  - ['\b(?:residential|housing|suburban) (?:area|development|district|zone|blocks|complex|community)\b', housing estate]
  - ['\bturf\b(?! (?:field|pitch|surface|\w+ field|\w+ pitch))', turf field]
  - ['\b(?:patch|expanse|area|stretch|swathe?) of ((?:<look> ){0,2})green\b(?=<end>| (?:<point>|near|next|in|between|by|to|on))', '\1green field']
  - ['\b<tract> of ((?:<look> ){0,2})(?:pavement|paving|concrete|gravel)\b', '\1paved area']
  - ['\b(?:crossing|walkway|path|span|structure)(?: that)?(?: goes| runs| passes| leading| going)? (?:over|across|spanning) (?=the (?:\w+ )?(?:river|canal|water|stream|creek)\b)', "bridge over "]
  - ['\b(the (?:<look> ){0,2})bowl\b(?![ -](?:shaped|like))', '\1stadium']
  - ['\bparkland\b', park]
  - ['\b(?:gazebo|kiosk|bandstand|cabin|booth)\b', shed]
  - ['\bthe ((?:<look> ){0,2})grass(?= (?:in|inside|within|at) )', 'the \1grass field']
  - ['\bwhose roof is ((?:\w+ ){0,1}?\w+)(?=<end>| with | and )', 'with a \1 roof']
  - ['\bterraced houses\b|\bterrace of houses\b', row of houses]
  - ['\btree[ -](?:lined|covered|dotted|fringed)\b', leafy]
  - ['\b(?:light|pale)[ -]roofed\b', pale]
  - ['\bbroad\b', large]
  - ['\bdeep(?=[ -](?:green|blue|red)\b)', dark]
  - ['\b(?:sprawling|expansive|extensive|wide[ -]open)\b', large]
  # Verbs of place.
  - ['\b(?:that |which )?(?:separat(?:ing|es)|divid(?:ing|es)) (the [\w -]+?) (?:from|and) (?=the )', 'between \1 and ']
  - ['\b(?:that |which )?(?:link(?:ing|s)|connect(?:ing|s)|join(?:ing|s)) (the [\w -]+?) (?:to|with|and) (?=the )', 'near \1 and near ']
  - ['\b(?:that |which )?(?:spanning|spans|crossing|crosses)(?: over)? (?=the )', "over "]
  - ['(?<=bridge )across\b', over]
  - ['\b(?:bounded|edged|fringed|framed|enclosed|ringed|flanked|bordered|surrounded|encircled) by (?=(?:the|an?) )', "next to "]
  - ['\b(?:bounded|edged|fringed|framed|enclosed|ringed|dotted|studded|packed|crammed) (?:by|with)\b', with]
  - ['\b(?:wedged|nestled|tucked|hidden|set) (?=between|in|among)', ""]
  - ['^cross (?:over )?to\b', go to]
