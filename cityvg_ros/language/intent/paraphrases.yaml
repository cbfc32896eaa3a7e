# Each rule is a regular expression, in which <name> stands for a set, and what takes its place.
# A rule may change the wording, but never what is asked, forbidden or put off.
sets:
  start: '^, (?<=[.;,!?] )'
  end: '(?=\s*[.;,!?]), $'
  agent: i, we, you, he, she, they, someone, somebody
  placed: left, put, placed, dumped, dropped, set, forgot, parked, hung, stacked, laid, tossed, threw, stuck, leaned, propped, keeps?, kept
  mislaid: left, lost, misplaced, mislaid, forgot, forgotten
  state: open, shut, closed, locked, on, off, empty, full, free, clean, running, working, done
  place: on, in, by, at, next to, near, beside, under, underneath, behind, against, between, inside, over
  person: >-
    grandma, grandpa, granny, mum, mom, dad, he, she, someone, somebody, everyone,
    (?:my|our|the|this|a) (?:guest|visitor|customer|client|patient|friend|colleague|boss|kid|child|children|son|daughter|wife|husband|mother|father|grandmother|grandfather|mum|mom|dad)s?
rules:
  - [" in order to ", " to "]
  - ['\boff you go\b', go]
  - ['\bcheck out (?=the|that|this|those|a )', "check "]
  - ['\bhang (?:out|around|about) (?=<place>\b)', "wait "]
  # Who put a thing somewhere does not change where it is.
  - ['(?<=\w) (?:that |which )?<agent>(?:''ve|''s| have| has| had)?(?: just)? <placed>(?: down| lying| sitting| standing)? (?=<place>\b)', " "]
  - ['<start>(?:someone|somebody)(?:''s| has)? <placed> (?:an?|their|his|her) (?=\w)', "there is a "]
  # A thing that was mislaid is sought, and needs no place to be kept in.
  - ['<start>(?:i think )?i(?:''ve| have| must have)? <mislaid> my (?:stuff|things) <place> (?=the )', "where is "]
  - ['<start>(?:i think )?i(?:''ve| have| must have)? <mislaid> (my \w[\w ]*?)(?: (?:in |around )?here| somewhere| again)*(?=[.!]?$)', 'where is \1']
  - ['<start>\w[\w ]*(?:''s| is| are)(?: still)? <place> (the \w[\w ]*), (?:can you |please )?(?:go|come|head)(?: over)? (?:there|and join them|join them)<end>', 'go to \1']
  - ['\bwhere do (?:we|you|they) (?:keep|store) the\b', where is the]
  # The robot goes for another person as it does for the speaker.
  - ['<start><person> (?:needs?|wants?|would like|(?:is|are) looking for)(?= (?:an?|some\w*|to (?:sit|lie)) )', I need]
  - ['\b(take|bring|lead|guide|escort|walk|show|direct) (?:him|her|<person>) (?=(?:over )?to )', "take me "]
  - ['\b(show|bring|get|fetch|give|hand|pass|find) (?:him|<person>) (?=(?:the|an?|some|any|where) )', '\1 me ']
  - ['\b(?:i|we)(?:''ve| have)(?: got)? no(thing|where) to\b', 'I need some\1 to']
  - ['\b(some(?:where|thing) \w+) and (\w+ to)\b', '\1 \2']
  - ['\b(with (?:the|a|its) \w+) on<end>', '\1']
  # A verb's particle says nothing of its object.
  - ['\b((?:take|bring|carry|move|return|push|pull|drag) the \w[\w ]*?) (?:over|across|back|along|up|down|through) (?=to (?:the|an?) )', '\1 ']
  - ['\b((?:push|pull|tuck|bring|fill|pick|tidy|clean|wipe|stack|empty) (?:all |both |each |every )?(?:of )?(?:the )?\w+(?: \w+)?) (?:in|out|up|down)<end>', '\1']
  - ['\bturn (the \w+(?: \w+)?) (?:up|down|on|off)<end>', 'adjust \1']
  - ['\b((?:get|grab|take|fetch|lift) (?:the|an?|one|my|that) \w[\w ]*?) off (?:of )?(?=the )', '\1 on ']
  - ['\bbring over (?=the|either|an?|one|all|both)', "bring "]
  - ['\b(?:pop|stick) (?=(?:this|that|these|it|them)\b[\w ]* (?:in|into|on) the )', "put "]
  - ['<start>try (?=the )', "check "]
  - ['\bgive (the \w[\w ]*?) an? (?:quick |good )?(?:wipe|clean|scrub|dust|polish|rinse|wash|sweep|check)<end>', 'clean \1']
  - ['\b(?:take away|make(?= the bed\b)) (?=the|that|those)', "clear "]
  - ['\bwhatever(?:''s| is)(?: lying| sitting| standing)? (?=<place> the )', "the thing "]
  # To find out the state of a thing, the robot goes to it.
  - ['\b(?:go (?:and )?(?:see|check) (?:if|whether)|make sure(?: that)?) ((?:the|every|all the) \w[\w ]*?)(?:''s| is| are)(?: still)? <state><end>', 'check \1']
  - ['\b(with (?:the |a )?(?:\w+ )?(?:pattern|logo|print|writing|text|stripe|dot|spot)s?) on it\b', '\1']
  - ['(?<=\w) on (?=(?:wheels|casters|castors|legs)\b)', " with "]
  - ['\bgo (?:round|around|through) (?=each|every|all)', "visit "]
  - [',? while (?:i|we) wait<end>', ""]
  - ['\b(can|could|will|would) u\b', '\1 you']
  - ['<start>(?:would you )?be (?:a dear|a pal|a star|so good) and ', ""]
  - ['<start>mind (?=\w+ing\b)', "would you mind "]
  - ['<start>you know (?=the \w[\w ]*\?)', "see "]
  - ['\b(?:have|take) a (?:gander|glance|squint|quick look) at\b', look at]
  - ['\bhave you (?:come across|run into|spotted|noticed)\b', have you seen]
  - ['\bi can(?:''?t|not) see (?=my|the)', "I can't find "]
  - ['\bwhere did (?:the|my) (\w[\w ]*?) (?:end up|go|get to)<end>', 'where is the \1']
  - ['\bany old\b', any]
  - ['\beither of\b', one of]
  - ['(?<=\w)\?? ?(?<=[?,.] )(?:either|any)(?: one)?(?:''s| is) (?:fine|ok|okay|good)<end>', ", any will do"]
  - ['\bwhichever (\w[\w ]*?)(?: is|''s) (?:closest|nearest|closer|nearer|easiest)<end>', 'any \1']
  - ['\bround up\b', gather]
  # Counts and lists.
  - ['\b(?:(?:tell|give) me|what(?:''s| is)) the (?:total )?number of\b', how many]
  - ['\b(?:do|take) a (?:head)?count of\b', count]
  - ['\b(do (?:we|you|i) have|are there) enough\b', '\1']
  - ['\bwhat (?:have (?:we|you) got|do (?:we|you) (?:have|see)) (?=<place>\b)', "what is "]
  - ['\bis there anything (?=(?:on|in|inside|under) the\b)', "what is "]
  # What any thing of its kind is for singles none out.
  - ['\b((?:an?|any) (?!place|spot|surface)\w+(?: \w+)?) (?:that )?(?:i|we) (?:can|could) (?:sit|lie|use|read|scan|borrow|have|take|drink)(?: on| in| from| at)?<end>', '\1']
  - ['\bthe (?:thing|one|machine|appliance) (?:that )?(?:you|i|we|people) (?:use to )?(\w+ \w[\w ]*?) (?:with|in|on)<end>', 'something to \1']
  - ['(?<=sit down|lie down) for (?:an?|a few|\w+) (?:minutes?|hours?)<end>', ""]
  - ['(?<=\w) for a (?:sec|second|moment|while|bit)<end>', ""]
  - ['\bi could (?:murder|kill for|really use|really go for)\b', I could use]
  - ['\b(?:take|have) a seat\b', sit down]
# These part a clause in two, which would cut short the reach of a negation. They are skipped in a text that has one.
negation: '\b(?:no|not|never|nor|cannot|dont|\w+n''t|avoid\w*|without|forb\w+|skip|forget)\b'
steps:
  - ['<start>(?:start|begin)(?: off)? (?:with|at) (?=the|an? )', "first go to "]
  - ['(?<=\w),? (?:and |then |and then )(?:finish|end)(?: up| off)? (?:with|at|by) (?=the|an? )', ", then go to "]
  - [',? on (?:your|the) way to (?=the|an? )', ", then go to "]
  - ['\bto (the \w[\w ]*?),? (?:via|by way of) (the \w[\w ]*?)<end>', 'to \2, then to \1']
  - ['<start>(?:the )?(\w+(?: \w+)?) first, (?:the )?(\w+(?: \w+)?) (?:second|next|last|after)<end>', 'the \1, then the \2']
  - ['\bdrop (it|them) off (?:at|by)\b', 'bring \1 to']
  - ['(?<=,) (?:and )?last(?:ly)?,? (?=the )', " then "]
  - ['(?<=\w) needs to go (?:in|into|to) (?=the )', ", take it to "]
