# The words by which a clause is understood as a request, a question or a description. What none of them admits is a
# remark, and sends the robot nowhere. Entries are separated by commas, and have no apostrophes.

# Words that add nothing, wherever they stand.
courtesies: >-
  please, pls, plz, kindly, thanks, thank you, cheers, hey, hi, hello, good morning, good afternoon, good evening, excuse me, ok, okay,
  alright, all right, yes, yeah, yep, sure, well, um, uh, er, hmm, oh, now, right now, right away, at once, immediately, asap, quick, quickly,
  slowly, carefully, gently, safely, quietly, promptly, hurry, hurry up, be quick, be careful, for me, for us, again, also, too, as well, just, simply,
  buddy, mate, my friend, instead, great, good, perfect, good job, well done, come on, go on, go ahead, do me a favor, do me a favour, would you,
  will you, could you, can you, if you can, if you could, if you would, if you please, if possible, if you dont mind, when you can,
  when you get a chance, when you have a moment, when you have time, when you are ready, when youre ready, as soon as possible,
  in that order, in this order, one after the other, as soon as you can, as fast as you can, no rush, no hurry, dont worry, shall we, take your time, that is all, that is all for now, that will be all, thanks a lot, thank you very much
# Words that only introduce what follows.
headings: >-
  either, robot, drone, task, goal, destination, target, command, instruction, request, query, next stop, next goal, new goal, new task, next, first,
  firstly, first of all, before that, beforehand, before anything else, after that, afterwards, finally, lastly, this time

# What may stand before the verb of a request.
frames: >-
  can you, could you, would you, will you, can we, could we, shall we, would you mind, do you mind, would you be so kind as to, would you be able to,
  are you able to, do you think you could, i wonder if you could, i was wondering if you could, is it possible to, would it be possible to,
  it would be great if you could, id appreciate it if you could, possibly, maybe, perhaps, i want you to, i need you to, id like you to,
  i would like you to, we need you to, we want you to, i am asking you to, im asking you to, i want to, i wanna, i need to, id like to, i would like to,
  id love to, i have to, i must, i am trying to, im trying to, we want to, we need to, we have to, we should, we must, wed like to, let, lets, let us, let me,
  you should, you must, you need to, you have to, you want to, you can, you may, you will, youll, you are to, you will want to, you will need to,
  youd better, you had better, time to, it is time to, try to, try, be sure to, make sure to, make sure you, remember to, dont forget to, do not forget to,
  why dont you, why not, how about, help me, help us, help me to, your task is to, your job is to, your goal is to, the goal is to, do, need to, want to,
  can i, could i, may i

# Verbs whose object the robot has to reach, besides the lexicon's commands, choices and placings.
reaching: >-
  visit, reach, hunt down, swing past, stop off at, end up at, end at, finish at, finish up at, point me to, seek, seek out, search, track down, hunt for, spot, ground, retrieve, collect, gather, carry, lift, hold, hand, move, return, replace,
  pass me, pass us, get me, find me, fetch me, grab me, show me, show us, give us, examine, investigate, view, see, watch, observe, monitor, guard, patrol, test,
  measure, weigh, photograph, film, record, survey, map, face, touch, tap, press, ring, answer, unlock, lock, plug in, unplug, charge, start, restart, reset,
  turn up, turn down, switch, power on, power off, shut down, shut off, adjust, set, set up, fix, repair, service, load, unload, fill, refill, restock, stock, empty,
  clear, tidy, sort, straighten, fold, unfold, stack, pack, unpack, wash, rinse, scrub, mop, sweep, vacuum, hoover, dust, polish, dry, disinfect, sanitize,
  sanitise, spray, water, feed, trim, prune, mow, paint, label, flush, heat, boil, pour, serve, raise, lower, tow, board, climb, enter, join, greet, wake,
  unclog, drain, defrost, descale, wipe down, wipe off, brush, buff, oil, tighten, loosen, mend, rearrange, arrange, organize, organise, assemble,
  install, mount, connect, disconnect, recharge, activate, deactivate, operate, play, mute, dim, draw, extinguish, secure, seal, cover, uncover, wrap, tag, drag, roll, slide,
  rotate, flip, shake, squeeze, stir, snap, capture, image, detect, localize, localise, pinpoint, indicate, study, review, audit, verify, explore, tour, circle back to,
  attend to, tend to, see to, work on, deal with, focus on, aim for, aim at, make for, circle, knock, have a look, take a look, have a look at, take a look at,
  take a closer look at, have a peek at, keep an eye on, go check, go see, where is, have
# Verbs of going and staying, which need one of `goals` before the place.
going: >-
  go, come, drive, move, walk, head, navigate, proceed, travel, roll, ride, run, rush, hurry, dash, race, zoom, scoot, wander, trundle, stroll, amble, nip, hop, shuffle, wheel, mosey, pop, swing, fly, cruise, steer, advance,
  continue, carry on, return, get, make your way, find your way, find the way, find a way, find a path, find a route, plan a path, plan a route, set a course,
  plot a course, set off, show me the way, lead the way, relocate, report, arrive, pull, draw, turn, point, look, stand, sit, lie, wait, stay, remain, stop, halt, pause,
  park, dock, land, hover, position yourself, park yourself, take me, take us, bring me, bring us, lead me, lead us, guide me, guide us, walk me, walk us,
  escort me, drive me, get me, direct me, point me, accompany me, follow me, meet me, meet us, join me, join us, wait for me, see you, send the robot,
  move the robot, drive the robot, take the robot, bring the robot, send the drone, goto, get yourself, i need you, we need you, youre needed, you are needed, directions, route, off, over, back, onward, straight
particles: over, up, down, back, on, out, in, straight, right, directly, forward, ahead, across, along, all the way, a bit, a little, slightly, somewhere, upstairs, downstairs
goals: >-
  to, toward, towards, into, onto, at, by, near, near to, nearer to, close to, closer to, next to, beside, alongside, in, inside, on, on top of, over, over by,
  back to, up to, right to, above, under, underneath, beneath, below, behind, between, in front of, through, for, against, opposite, across from, left of,
  right of, north of, south of, east of, west of
# Verbs that keep that sense with "off" or "away" after their object.
particled: turn, switch, shut, power, wipe, dust, wash, rinse, take, carry, clear, tidy, pack
# The openings of a wish, whose object is asked for.
wishes: >-
  i want, i need, i just want, i just need, i really need, id love, id like, i would like, we want, we need, you want, you need, you will want, i am looking for, im looking for, we are looking for,
  you are looking for, youre looking for, i am searching for, im searching for, i am after, im after, i mean, i meant, i choose, i pick, i am thinking of,
  i am referring to, im referring to, i am talking about, im talking about, i am describing, your next stop is, your destination is, your goal is, i cant find, i cannot find, how about, what about, to, toward, towards

# The openings of a question about where a thing is, or which.
locating: >-
  where, wheres, whereabouts, which, what, whats, how many, how far, how do i get to, how can i get to, how do i find, is there, are there, do you see, can you see,
  could you see, have you seen, did you see, have you found, did you find, do you have, do we have, have we got, have you got, has anyone seen, anyone seen,
  do you know where, do you know which, do you remember where, any idea where, got, did i leave, in which, in what, tell me the, give me the number of, give me a list of, show me what, show me which, i wonder where, remind me where, tell me where, tell me which, tell me what, tell me how many,
  tell me if there, tell me whether there, check if there, check whether there, see if there, count, list, describe, tell me about, tell me when you see,
  tell me if you see, tell me when you find, tell me when there, let me know when you see, let me know if you see, let me know when you find, let me know if you find,
  let me know when there, let me know where, notify me when you see, notify me if you see, alert me when you see, alert me if you see, report when you see, watch for
# The openings of any other question.
asking: >-
  why, how, who, whose, whom, when did, when was, when is, when will, is, are, was, were, isnt, arent, do you, do i, do we, does, did, didnt, have you, has, should i,
  should we, should you, shall i, must i, would i, tell me, let me know, i wonder, check if, check whether, see if, find out
# What follows "if" or "when" where it says from where a thing is seen, or that it is there, and sets no condition.
stances: >-
  look, looking, looked, face, facing, faced, stand, standing, stood, sit, sitting, sat, seated, lie, lying, laying, enter, entering, walk, walking, come, coming,
  turn, turning, view, viewing, viewed, seen, staring, using, approaching, exiting, leaving, counting, going, your back, my back, in, at, on, inside
sightings: you see, you find, you spot, you can see, you can find, you notice, there is, there are
# Words about the speaker or hearer that belong to a description.
asides: >-
  you want, you need, i want, i need, we want, we need, i am looking for, im looking for, you are looking for, youre looking for, we are looking for, you seek,
  you want to pick, you want to choose, you want to select, you should choose, you should pick, you should select, you want to go to, to choose, to select, to pick, to find, i mean,
  you can see, you will see, you see, you will find, can be found, can be seen, of you, to you, from you, behind you, near you, facing you, before you, beside you
# Words that make a clause a statement about people, the past, or what may or must be.
stating: >-
  i, im, id, ill, ive, we, weve, you, youre, youll, youve, he, she, nobody, everyone, everybody, must, mustnt, should, shouldnt, shall, may, might, could,
  couldnt, cannot, cant, wont, wouldnt, ought, wasnt, werent, had, did, didnt, never, anymore, no longer, needs, gone, went, came, broke, fell, cost,
  sold, gets, became, smells, sucks, hurts, matters
# The openings of a reason that may follow a request.
reasons: >-
  i am, im, we are, i need, i want, i have, ive, i left, i lost, i dropped, i spilled, i think, we need, we have, it is, it needs, it looks, they are, they need, there is,
  there are, someone, somebody, he, she, my, our, the, ill, i will, we will
# What may be forbidden beside a request without taking that back: "go to the vase, but don't touch it".
manners: touch, bump, hit, be, spill, drop, break, wake, disturb, rush, make, knock, open, crash, scratch, damage, move it, pick it up

# Needs. Their forms are here, and what they mean is left to a sentence encoder.
# What stands before something that the speaker means to do.
intentions: >-
  i want to, i wanna, i need to, id like to, i would like to, id love to, i would love to, i have to, i must, i gotta, ive got to, weve got to, i should, i am trying to, im trying to,
  i just want to, i just need to, i really need to, i really want to, i feel like, im dying to, we want to, we need to, we have to, wed like to,
  time to, it is time to, let me, help me, help me to, can i, could i, may i
# The same before an activity or a treat.
longings: time for, it is time for, i fancy, i could use, i could do with, im dying for, im in the mood for, i feel like
# Verbs whose object is itself the thing wanted.
seeking: find, locate, see, look at, look for, go to, come to, get to, walk to, head to, reach, visit, get, grab, fetch, pick up, have, take, know, be, keep, ask
modals: can, could, will, would, might, supposed to, go to, use to, be used to, help me, helps me, lets me, let me
# The openings of a statement that may imply a need.
states: i, im, ive, we, weve, my, our, it is, this, these, nature
# What puts a need in the past, or gives it to another.
past: was, were, had, used to, used, already, said, he, she, they, i left, ive left, we left, i lost, i forgot

# Quantities.
# What asks for all of a kind, and what for any one.
totalities: all, every, each, both, every one, every single, the number of, the total number of, a list of, a count of, the whole set of
anys: a, an, any, some, either, whichever, one of, any one, at least one
linking: is, are, me, us
# Phrases after a noun that single nothing out.
existence: >-
  are there, is there, there are, there is, do we have, do we own, do you have, do i have, we have, you have, i have, have we got, have you got, do you see, can you see, you can see, you see,
  does this room have, does this place have, do you know of, you know of, did you see, have you seen, did you find, you can find, can you find, in total, altogether, in all, in the map, on the map
hereabouts: >-
  here, in here, around here, round here, around, lying around, nearby, close by, near me, near here, anywhere, somewhere, in this room, in the room, in this place,
  in the house, in this house, in the whole house, in the building, in this building, in the whole building, in the apartment, in the flat, at home
# Phrases at the end of a clause which say that any will do.
indifference: >-
  will do, would do, is fine, would be fine, is ok, is okay, is good, works, works for me, any will do, any one will do, either will do, either is fine, any is fine, either one, any one, any of them,
  any kind, whichever, whichever one, whichever you like, whichever you want, whichever you prefer, whichever is closest, whichevers closest, whichever is nearest, whichevers nearest,
  whichever is closer, whichever is nearer, whichever is easiest, whichevers easiest, whichever is easier, you like, of your choice, your choice, you choose, you pick, up to you, or other,
  i dont mind, i dont care, i dont mind which, i dont mind which one, i dont care which, i dont care which one, dont care which, it doesnt matter which, it doesnt matter which one, doesnt matter which,
  doesnt matter which one, doesnt matter where, no matter which

# Common words of other languages that an English dictionary may have too, or that are a slip away from an English one.
foreign: >-
  el, la, los, las, al, del, una, ve, vete, por, donde, esta, hay, que, le, les, au, aux, du, des, une, est, ou, va, vers, dans, sur, pres, ne, pas, je, moi, der, das, den, dem, zum, zur,
  ein, eine, einen, ist, wo, ich, bitte, nicht, und, geh, gehe, il, lo, di, alla, vai, dove, de, het, een, naar, ga, waar, ao, onde, para, och, jag, gdzie, jest, nerede

# These say only how a clause that was not understood is refused: as a prohibition, not as a remark.
forbidding: >-
  avoid, avoiding, avoided, avoids, away, clear of, keep off, keep out, stay out, stay off, stay back, get off, back off, back away, back out, out of, skip, shun, dodge, bypass, evade, ignore, disregard,
  exclude, omit, leave, forget, refrain, abstain, beware, mind the, watch out, look out, careful, forbid, forbidden, prohibit, prohibited, banned, barred, restricted,
  off limits, out of bounds, taboo, blacklist, blacklisted, danger, dangerous, unsafe, hazard, hazardous, wide berth, distance, nowhere, elsewhere, around, past
# What takes back all that came before.
retractions: >-
  no, nope, nah, no no, no wait, wait no, oh wait, wait, hold on, hang on, stop, halt, cancel, cancel that, cancel it, abort, never mind, nevermind, forget it, forget that,
  scratch that, scrap that, strike that, belay that, ignore that, disregard that, skip that, undo that, not that, not really, not now, not yet, maybe not, better not, rather not,
  dont, do not, dont bother, kidding, joking, im kidding, i am kidding, im joking, i am joking, it is a joke, i changed my mind, ive changed my mind, i have changed my mind,
  change of plan, change of plans, i take that back, my mistake, my bad, correction, oops, whoops, on second thought, on second thoughts
# What puts another thing in the place of the one before, if one follows.
corrections: actually, sorry, rather, or rather, instead, make that, make it, better yet, better still, i mean, i meant
# Verbs after which "to" begins a second step: "take the cup to the table".
carrying: take, bring, carry, move, return, deliver, hand, give, tow, push, pull, drag, send
# The openings of a condition that has no "if".
supposing: should, had, in case, in the event, as soon as, as long as, so long as, the moment, on condition, on the condition, only after, not before
# What puts a request off.
postponing: >-
  tomorrow, tonight, yesterday, later, earlier, someday, sometime, eventually, next time, next week, next month, next year, last week, last time, monday, tuesday,
  wednesday, thursday, friday, saturday, sunday, weekend, noon, midnight, morning, afternoon, evening, oclock, pm, minutes, hour, hours, days, weeks, my signal, my command

# How things look, besides the lexicon's colours, measures and adjectives. "The sofa is ..." describes it with one of these.
looks: >-
  open, opened, ajar, shut, lit, unlit, upright, vertical, horizontal, diagonal, angled, tilted, slanted, sloped, sloping, pitched, gabled, hipped, domed, arched, bent,
  cylindrical, spherical, triangular, hexagonal, octagonal, cubic, cube, cuboid, boxy, conical, rounded, semicircular, elongated, irregular, pointed, wavy, thick, deep,
  shallow, broad, compact, bulky, mini, miniature, oversized, normal, standard, regular, average, simple, ornate, antique, vintage, smooth, rough, glossy, matte,
  reflective, transparent, translucent, opaque, see through, solid, light, neutral, floral, plaid, dotted, spotted, speckled, printed, textured, tiled, paneled, panelled,
  slatted, framed, upholstered, quilted, tufted, woven, fluffy, furry, plush, velvet, suede, cotton, wool, linen, cloth, canvas, mesh, vinyl, rubber, cardboard, porcelain,
  granite, chrome, brass, copper, bronze, iron, aluminum, aluminium, oak, pine, walnut, mahogany, bamboo, laminate, folded, unfolded, rolled, crumpled, unmade,
  messy, cluttered, tidy, bare, blank, filled, covered, stuffed, wheeled, rolling, swivel, sliding, freestanding, recessed, hollow, leafy, visible, hidden, single, queen, king
