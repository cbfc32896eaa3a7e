# What things are for (model-written from general knowledge). A need is matched by meaning, so the examples only mark out each use.
# Each key lists the nouns that serve it, the best first; nouns between semicolons serve equally well. Any English noun may stand there.
# Examples are separated by commas, and have no apostrophes.

# Resting
chair, sofa, stool, bench, beanbag; ottoman: >-
  sit, sit down, take a seat, have a seat for a while, seat a guest, rest my legs, get off my feet, my feet hurt, my legs are tired, tired of standing, a seat, perch
sofa, armchair, beanbag; bed; chair: >-
  relax, sit back comfortably, somewhere comfy to sit, lounge around, chill out, curl up, put my feet up, unwind, soft and cosy, take a break, some rest, crash for a bit
bed; sofa: >-
  sleep, lie down, take a nap, a nap, go to sleep for the night, stretch out and rest, im tired, im sleepy, im exhausted, cant keep my eyes open, get some sleep, bedtime, have a snooze
crib: put the baby to sleep, lay the baby down
pillow: rest my head on, prop up my back
blanket: cover myself with, wrap up warm in
desk; table, counter: >-
  work, do some work on my laptop, set up my laptop, write a letter, do my homework, study, sit and write, spread out my papers, get some work done
table, counter: >-
  put this down, set down my drink, put my cup down, a flat surface to put things on, leave my bag on, rest my plate on, set this heavy tray on
dining table; table, counter: >-
  sit down and eat, eat together, eat my dinner at, have a meal together, eat lunch at, serve dinner on, lay out breakfast, hold a meeting round, play cards or a board game

# Food and drink
sink, faucet, water cooler; refrigerator, vending machine: >-
  drink, im thirsty, im parched, get a drink of water, a drink, some water, get a glass of water, my throat is dry, quench my thirst
sink, faucet, water cooler: fill my water bottle, fill the kettle, fill a bucket with water, get running water, refill my glass
cup: drink from, drink my coffee out of, pour my tea into, put my coffee in, hold a drink, pour some water in
refrigerator, vending machine, food: >-
  eat, im hungry, im starving, get a snack, a snack, some food, grab a bite, im peckish, my stomach is rumbling
refrigerator: >-
  keep food cold, keeps food fresh, chill my drinks, store the milk, put away the leftovers, freeze something, get some ice, get a cold drink, a cold beer, put the groceries away, stop the meat going off
microwave; oven, stove: heat up my lunch, warm up food, warm my dinner up, heat my pasta through, reheat leftovers, my soup has gone cold, defrost something, make popcorn, heat a ready meal
stove, oven: cook, cook dinner, make a meal, fry an egg, boil pasta, cook some rice, do some cooking
oven: bake, bake a cake, roast a chicken, cook a pizza
toaster: make toast, toast some bread
coffee machine; kettle: make coffee, get a coffee, a coffee, need caffeine, some caffeine, brew an espresso, a cappuccino, a latte
kettle; coffee machine; stove: make tea, make a cup of tea, a cup of tea, boil some water, get hot water, make a hot drink
cutting board; counter: chop vegetables on, prepare food on, make a sandwich on, slice bread on
knife, scissors: cut this with, slice with, cut paper, open a parcel with
plate, bowl: eat off, put my food on, serve food in, eat cereal from
utensils: eat with, stir with, stir my food with, flip a pancake with
pot: cook in, boil soup in
range hood; window: get rid of the smoke, extract cooking fumes, clear the smell of frying
container, bowl: keep food in, pack my lunch in, hold the sugar
tray: carry these drinks on
blender: make a smoothie
sink, dishwasher: wash the dishes, do the washing up, put the dirty dishes, rinse my mug, clean this dirty plate, wash up my cup
dish rack: dry the dishes, let the plates drain

# Washing and cleaning
sink, faucet: wash my hands, my hands are dirty, my hands are sticky, wash my face, brush my teeth, rinse this off, pour this liquid away, wash fruit, freshen up
toilet, urinal: pee, use the loo, the loo, relieve myself, have a wee, go potty, nature calls, im bursting
shower, bathtub: take a shower, have a bath, wash myself, wash my hair, im all sweaty, have a soak
towel, paper towel roll, paper towel dispenser: dry my hands, my hands are wet, dry myself off
paper towel roll, towel, paper towel dispenser, tissue box; broom: wipe up a spill, i spilled my drink, mop this up, wipe the mess with, soak up water
tissue box; toilet paper, paper towel roll: blow my nose, my nose is running
soap dispenser: disinfect my hands, sanitise my hands
broom, vacuum cleaner: sweep the floor with, clean the floor with, sweep up crumbs, get rid of the dust
bucket: carry water in, catch a leak, hold mop water
washing machine: wash my clothes, do the laundry, dry my washing, my shirt is stained
laundry basket: put dirty clothes in, drop my dirty socks
ironing board: iron my shirt
trash can, dumpster: >-
  throw this away, throw away my rubbish, dump this trash, get rid of this garbage, toss this wrapper, dispose of waste, bin this, chuck this out, discard these scraps,
  this banana peel goes, put this litter, throw out the empty packaging, spit out my gum
recycling bin; trash can, dumpster: recycle this, recycle these empty bottles, put paper for recycling
mirror: see my reflection, check how i look, fix my hair, look at myself, do my makeup, check my outfit, shave
bathroom scale: weigh myself, check my weight

# Keeping things
wardrobe, clothes rack; coat rack: hang my clothes, hang up my shirts, a clean shirt, something to wear, keep my dresses, get dressed, pick an outfit, get a change of clothes
coat rack; wardrobe, clothes rack: hang my coat, hang up my jacket, leave my hat
wardrobe, dresser: put away clean clothes, store my socks, keep folded laundry, store clothes
shoe rack: put my shoes, keep my boots
cabinet, shelf, dresser, wardrobe, locker, drawer; storage bin, crate: store things, put this away, keep my stuff, stow these supplies, some storage, stash this out of sight
kitchen cabinet; cabinet: put away clean plates, store dishes and glasses, keep pots and pans, store tins and dry food
bookshelf; shelf: put this book back, keep books, shelve my books
file cabinet: file these documents, keep paperwork
locker, safe: lock up my valuables, keep my things safe
nightstand: put my glasses next to the bed, leave my phone while i sleep, put an alarm clock on
box, basket, bag; container: put things in, pack these things in, collect these bits in, hold loose parts
backpack, bag, basket; box: carry my things in, carry my books in, carry my laptop in, take to school
suitcase: pack for a trip, pack my clothes for a holiday
vase: put these flowers in, hold a bouquet
umbrella: keep dry in the rain, it is raining
jacket: wear to keep warm, put on before going out

# Comfort
lamp, light switch; light: it is too dark, get some light, more light, light up the room, read by, see in the dark, brighten the place
curtain, blinds: block the sun, it is too bright, the sun is in my eyes, keep the light out, get some privacy, darken the room, make it darker in here
window: look outside, get some fresh air, fresh air, it is stuffy, let some air in, see the view, check the weather outside, see what the sky is doing, get some daylight
air conditioner, fan; window: cool down, im hot, it is too hot, it is boiling in here, cool the room, keeps the room cool
radiator, fireplace, thermostat; blanket: warm up, im cold, it is freezing in here, heat the room, warm myself, warm up my hands, my feet are cold, im chilly
thermostat: change the temperature
power outlet, power strip: charge my phone, plug in my laptop, my battery is dead, my phone is dying, get power, plug this in
clock: tell the time, check what time it is, tells the time
calendar: check the date
door: the way out, the way in, the exit, get out, leave the room, go outside, leave the building, get out of here, escape, let someone in, the way outside
stairs, elevator: go up a floor, get to another floor, the way up, the way down

# Leisure and work
tv; projector screen, monitor, laptop: watch a film, watch a movie, watch the news, the news, watch the match, see the game on telly, see what is on tv, put netflix on, watch a show, stream a series, play video games, watch something
book, bookshelf: read, something good to read, find some reading, flick through
speaker, radio: listen to music, play some music through, hear the radio
piano, guitar: make music, play a tune, practise an instrument
foosball table, pool table, ping pong table; toy: play a game, play with, have some fun, im bored, play a match with a friend, keep the kids busy
ball: kick around, throw and catch
treadmill, exercise bike, weight bench, barbell, dumbbell: exercise, work out, get fit, do some training, a workout, burn calories
barbell, dumbbell, weight bench: lift weights, build muscle, do strength training
treadmill, exercise bike: do some cardio, go for a run indoors
picture, statue: look at some art, decorates the wall, admire
plant: some greenery, needs watering, green and alive
computer: check my email, go online, browse the internet, type a document
monitor, tv, projector screen: show my slides on, give a presentation on, connect my laptop to a display
whiteboard, blackboard: draw a diagram on, brainstorm on, write ideas up for everyone
bulletin board: pin up a notice, post a flyer
pen, pencil: write with, sign with
paper; book: write on, take notes on, jot something down
keyboard; computer: type on, type with
computer mouse: click with, move the pointer with
game controller: play a video game with
headphones: listen in private with
printer: print a document, make a copy, scan this page
telephone: make a call, call someone, ring a friend
remote control: change the channel with, turn the volume down with
camera: take a picture with

# Safety, stores and streets
fire extinguisher: put out a fire, fight a fire with
first aid kit: i cut my finger, get a plaster, bandage a wound, im bleeding, take for a headache
ladder; stool: reach something high, climb up on, stand on to reach the top shelf, change a light bulb overhead
toolbox, tool: fix this with, tighten a screw, do a repair with
pallet jack, forklift: move a pallet, lift pallets, shift a loaded skid
pallet jack, cart, forklift: move something heavy, haul a heavy load, wheel these boxes around, transport goods, this is too heavy to carry
pallet rack; shelf: store stock, put away these goods, shelve this delivery, store these boxes, keep the inventory
cardboard box; box, crate: pack an order in, ship goods in, box up a product
conveyor belt: send parcels down the line
display case; shelf: put goods on display, show off merchandise
pallet: stack goods on, load boxes onto
shopping cart, basket: carry my shopping, put my groceries in while i shop
service counter, cash register: pay, pay for this, check out my shopping, buy this, ask the staff, check in, return a purchase, get a refund
atm: get some cash, some cash, withdraw money
mailbox: post a letter, mail this
parking lot: park, park my car, leave the car
bicycle: ride, pedal
swimming pool; lake, river: swim, go for a swim
park, lawn, field: have a picnic, walk the dog
pitch: play football, play sport outdoors
tree: get some shade
bridge: cross the river
church: pray

# What people say without needing anything.
"": >-
  im fine, im good, im ok, im happy, im sad, im angry, im sorry, im here, im back, im home, im done, im finished, im ready, im busy, im late, im lost, im confused, im sure,
  im john, im a student, im just looking, im only testing, im coming, im leaving, im waiting, im full, im awake, im comfortable, im sitting down, im eating, im cooking, im working,
  im sleeping, im watching tv, i like it, i love you, i hate this, i agree, i see, i know, i understand, i think so, i forgot, i slept well, i ate already, i had lunch,
  i had a drink, i was tired, i washed my hands, i threw it away, i live here, it is nice, it is a lovely day, it is late, it is broken, it is fine, this is great, this is wrong,
  my name is anna, my friend is coming, my mistake, how are you, who are you, what can you do, tell me a joke, good night, goodbye, thank you, hello, stop, go away, be quiet,
  feed a pet, go on holiday, go shopping, vote, smoke, learn something, make friends, earn money, wait here, help, do it, talk to you, ask a question, know more, say something, get there, come with you
