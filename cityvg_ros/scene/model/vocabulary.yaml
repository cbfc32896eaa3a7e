# Things that the mapper can name, with sizes from general knowledge (model-written, fitted to no data set).
# Queries are not limited to this list: it gives labels, size priors and the rivals that a noun must beat.
#   size      typical length, width and height in metres
#   or        a second typical size, for a kind that comes in two shapes, as a stove is a cooker or a hob
#   spread    the factor by which a size commonly differs from that
#   common    most buildings have it, so it is the likelier label where looks leave a doubt
#   stands    rests on the floor, so its box reaches down to it even where its legs were not seen
#   category  the broad class of exports; "object" when absent
#   is        more general nouns that cover it
#   special   is seldom meant by those nouns, unless nothing else is of their kind
#   like      other kinds that are often called by this name, and count as a weaker match
#   also      other names for the same thing
#   by        kinds that mark its place, and stand in for it as an anchor when the map lacks it
#   part      kinds that it is a part of when it touches one
#   deep      its front is a short side
#   faces     kinds that it is turned toward when one is near
#   where     "outdoors", or "anywhere" for a kind that says nothing of its setting; indoors when absent
#   fixed     is part of the room, which lists of boxes often leave out

# Seats and beds
chair: {size: [0.55, 0.55, 0.85], spread: 1.3, common: true, stands: true, is: [seat], also: [dining chair, folding chair], like: [stool, sofa], faces: [table, counter]}
office chair: {size: [0.65, 0.65, 0.95], spread: 1.3, stands: true, is: [chair, seat], also: [desk chair, swivel chair, computer chair, rolling chair], like: [chair], faces: [table, counter]}
armchair: {size: [0.9, 0.85, 0.85], spread: 1.3, stands: true, is: [chair, seat], also: [arm chair, sofa chair, lounge chair, recliner, easy chair], like: [chair, sofa], faces: [table]}
stool: {size: [0.42, 0.42, 0.65], spread: 1.4, stands: true, is: [seat], also: [bar stool, barstool], like: [chair, ottoman], faces: [table, counter]}
sofa: {size: [2, 0.95, 0.85], spread: 1.35, common: true, stands: true, is: [seat], also: [couch, loveseat, love seat, settee, sectional, futon], like: [armchair], faces: [coffee table]}
ottoman: {size: [0.7, 0.6, 0.42], spread: 1.4, stands: true, is: [seat], also: [footstool, foot stool, footrest, foot rest, pouf], like: [stool, coffee table]}
bench: {size: [1.4, 0.5, 0.6], spread: 1.5, where: anywhere, stands: true, is: [seat], like: [sofa, ottoman]}
beanbag: {size: [0.9, 0.9, 0.6], spread: 1.4, is: [seat], also: [bean bag, beanbag chair]}
bed: {size: [2.05, 1.45, 0.8], spread: 1.35, common: true, stands: true, also: [mattress, bunk bed], deep: true}
crib: {size: [1.3, 0.7, 0.95], spread: 1.3, stands: true, is: [bed], special: true, also: [cot]}
headboard: {size: [1.5, 0.1, 0.7], spread: 1.5, by: [bed], part: [bed]}
pillow: {size: [0.52, 0.35, 0.28], spread: 1.45, common: true, also: [cushion, throw pillow], by: [bed, sofa]}
blanket: {size: [1, 0.7, 0.3], spread: 1.9, also: [comforter, duvet, quilt, bedspread], like: [towel], by: [bed]}

# Tables and storage
table: {size: [1.3, 0.8, 0.74], spread: 1.6, common: true, stands: true, like: [counter]}
dining table: {size: [1.9, 0.95, 0.76], spread: 1.5, stands: true, is: [table], also: [kitchen table, dinner table, conference table, meeting table], like: [table, desk]}
coffee table: {size: [1.05, 0.6, 0.44], spread: 1.35, stands: true, is: [table], like: [table, side table]}
side table: {size: [0.55, 0.5, 0.56], spread: 1.35, stands: true, is: [table], also: [end table, corner table], like: [table, nightstand, coffee table]}
desk: {size: [1.45, 0.72, 0.76], spread: 1.4, stands: true, is: [table], also: [office desk, computer desk, workstation], like: [table, dining table, workbench], faces: [chair]}
workbench: {size: [1.8, 0.75, 0.9], spread: 1.4, stands: true, is: [table], also: [work bench]}
nightstand: {size: [0.52, 0.45, 0.6], spread: 1.3, stands: true, is: [table], special: true, also: [night stand, bedside table, night table], like: [side table, dresser, cabinet]}
counter: {size: [2, 0.65, 0.25], or: [2.8, 2.2, 0.25], spread: 1.9, also: [countertop, counter top, kitchen counter, worktop], like: [kitchen cabinet, bathroom vanity], fixed: true, by: [kitchen cabinet, bathroom vanity, sink, cabinet, table], part: [kitchen cabinet, kitchen island, bathroom vanity]}
kitchen island: {size: [1.8, 0.9, 0.92], spread: 1.4, stands: true, is: [counter], also: [island], fixed: true}
cabinet: {size: [1, 0.5, 0.95], spread: 1.9, common: true, also: [cupboard, sideboard, credenza, hutch, storage cabinet], like: [dresser, wardrobe, nightstand, locker, shelf], fixed: true}
kitchen cabinet: {size: [1.5, 0.5, 0.85], or: [3, 2.3, 0.9], spread: 1.9, is: [cabinet], also: [kitchen cupboard, kitchen cabinetry], like: [cabinet, counter]}
file cabinet: {size: [0.6, 0.45, 0.85], spread: 1.5, stands: true, is: [cabinet], also: [filing cabinet], like: [cabinet, dresser], deep: true}
bathroom vanity: {size: [1, 0.55, 0.85], spread: 1.4, stands: true, is: [cabinet], also: [vanity, bathroom cabinet], like: [cabinet, counter], by: [sink]}
tv stand: {size: [1.4, 0.45, 0.55], spread: 1.4, stands: true, is: [cabinet, stand], also: [entertainment center, media console], like: [cabinet]}
dresser: {size: [1.1, 0.5, 0.95], spread: 1.45, stands: true, also: [chest of drawers, bureau], like: [cabinet, nightstand, drawer]}
drawer: {size: [0.5, 0.15, 0.2], spread: 1.7, like: [dresser, file cabinet], fixed: true, part: [cabinet, dresser, desk, nightstand, wardrobe]}
wardrobe: {size: [1.2, 0.6, 1.95], spread: 1.4, stands: true, also: [closet, armoire, wardrobe closet, wardrobe cabinet], like: [cabinet, dresser], fixed: true}
locker: {size: [0.6, 0.45, 1.7], spread: 1.7, stands: true}
shelf: {size: [1.1, 0.38, 1.1], or: [0.9, 0.22, 0.06], spread: 2, common: true, also: [shelving, shelving unit, rack, storage rack], like: [cabinet], fixed: true}
bookshelf: {size: [1.1, 0.35, 1.6], or: [3, 0.45, 2], spread: 1.6, is: [shelf], also: [bookcase, book shelf, book case], like: [shelf, cabinet], by: [book]}
shoe rack: {size: [0.8, 0.3, 0.5], spread: 1.5, stands: true, is: [shelf], special: true}
coat rack: {size: [0.5, 0.45, 1.6], spread: 1.5, also: [coat stand, coatrack]}
cart: {size: [0.85, 0.5, 0.9], spread: 1.4, stands: true, also: [trolley], like: [shelf]}

# The building
wall: {size: [3, 0.12, 2.2], spread: 2.2, where: anywhere, category: structure}
floor: {size: [3.5, 2.5, 0.08], spread: 2.4, where: anywhere, category: ground, also: [ground, flooring]}
ceiling: {size: [3, 2, 0.1], spread: 2.4, category: structure}
door: {size: [0.92, 0.14, 2], spread: 1.3, common: true, stands: true, also: [doorway, entrance, entry, exit door], like: [door frame, elevator], fixed: true}
door frame: {size: [1, 0.2, 2.05], spread: 1.4, also: [doorframe], like: [door], fixed: true, part: [door]}
door handle: {size: [0.14, 0.07, 0.08], spread: 1.6, is: [handle], also: [doorknob, door knob], by: [door], part: [door, cabinet, wardrobe, refrigerator, dresser, window]}
window: {size: [1.3, 0.2, 1.3], spread: 1.7, common: true, like: [blinds], fixed: true, by: [curtain, blinds, windowsill]}
windowsill: {size: [1.3, 0.25, 0.08], spread: 1.7, also: [window sill, sill, ledge], fixed: true, by: [window], part: [window]}
curtain: {size: [1.3, 0.22, 1.9], or: [2.5, 0.15, 2.3], spread: 1.7, common: true, also: [drape, drapery], fixed: true, by: [window, blinds], like: [blinds]}
blinds: {size: [1.3, 0.1, 1.3], spread: 1.6, also: [window blind, window shade], like: [window, curtain], fixed: true, by: [window, curtain], part: [window]}
stairs: {size: [2.2, 1.1, 1.5], spread: 1.7, where: anywhere, category: structure, also: [staircase, stairway], fixed: true}
railing: {size: [2, 0.12, 0.9], spread: 1.8, where: anywhere, category: structure, also: [handrail, hand rail, banister, rail]}
pillar: {size: [0.45, 0.4, 2.4], spread: 1.6, where: anywhere, category: structure, also: [column]}
beam: {size: [1.5, 0.12, 0.2], spread: 2.5, where: anywhere, category: structure, also: [stud, plank]}
pipe: {size: [0.12, 0.1, 1.2], spread: 2.3, where: anywhere, category: structure}
baseboard: {size: [1.5, 0.06, 0.1], spread: 2, category: structure, also: [skirting board]}
partition: {size: [1.4, 0.1, 1.5], spread: 1.6, also: [divider, room divider, stall], fixed: true}
elevator: {size: [1.2, 0.2, 2.1], spread: 1.4, also: [lift]}
fireplace: {size: [1.4, 0.45, 1.15], spread: 1.4, stands: true, fixed: true}
radiator: {size: [1.1, 0.18, 0.62], spread: 1.6, also: [heater], fixed: true}
air conditioner: {size: [0.8, 0.3, 0.38], or: [0.5, 0.36, 1.7], spread: 1.5, also: [ac unit]}
vent: {size: [0.4, 0.06, 0.25], spread: 1.7, also: [air vent], fixed: true}
light switch: {size: [0.1, 0.06, 0.12], spread: 1.4, also: [switch]}
power outlet: {size: [0.1, 0.06, 0.1], spread: 1.5, also: [outlet, socket]}
thermostat: {size: [0.12, 0.06, 0.11], spread: 1.4, is: [device]}
intercom: {size: [0.18, 0.06, 0.2], spread: 1.6, is: [device], also: [entry phone, door phone], like: [thermostat]}
smoke detector: {size: [0.13, 0.13, 0.06], spread: 1.3, is: [device], also: [fire alarm, smoke alarm]}
fire extinguisher: {size: [0.2, 0.17, 0.52], spread: 1.3, also: [extinguisher]}
rug: {size: [1.6, 1, 0.06], or: [3, 2.4, 0.06], spread: 1.9, category: ground, also: [carpet, mat, doormat], fixed: true, by: [floor]}

# On walls
picture: {size: [0.6, 0.06, 0.55], or: [0.2, 0.08, 0.2], spread: 1.9, common: true, also: [painting, photo, photograph, artwork, art, picture frame, portrait], like: [sign], fixed: true}
poster: {size: [0.75, 0.06, 1], spread: 1.7, is: [picture], also: [banner], like: [picture, sign, bulletin board], fixed: true}
sign: {size: [0.35, 0.06, 0.28], spread: 2, where: anywhere, also: [notice, plaque, street sign, road sign, traffic sign], like: [poster], fixed: true}
mirror: {size: [0.75, 0.07, 0.95], spread: 1.7, fixed: true}
whiteboard: {size: [1.7, 0.08, 1.15], spread: 1.5, is: [board], also: [white board, dry erase board], like: [blackboard]}
blackboard: {size: [2.2, 0.08, 1.2], spread: 1.5, is: [board], also: [chalkboard, chalk board, black board], like: [whiteboard]}
bulletin board: {size: [1.1, 0.07, 0.85], spread: 1.5, is: [board], also: [notice board, corkboard, cork board, pinboard]}
clock: {size: [0.3, 0.08, 0.3], spread: 1.6}
calendar: {size: [0.33, 0.06, 0.45], spread: 1.4}
projector screen: {size: [2, 0.1, 1.5], spread: 1.4, is: [screen]}

# Lights and devices
lamp: {size: [0.34, 0.32, 0.55], spread: 1.6, common: true, is: [light], also: [table lamp, desk lamp, lampshade]}
floor lamp: {size: [0.38, 0.35, 1.5], spread: 1.35, stands: true, is: [lamp, light], also: [standing lamp], like: [lamp]}
ceiling light: {size: [0.5, 0.35, 0.2], or: [0.75, 0.75, 0.65], spread: 2, common: true, is: [light, lamp], also: [chandelier, light fixture, pendant light], fixed: true}
fan: {size: [0.45, 0.35, 0.6], or: [1.2, 1.2, 0.35], spread: 1.9, also: [ceiling fan]}
tv: {size: [1.05, 0.14, 0.66], spread: 1.45, is: [screen, device], also: [television, telly, flat screen], like: [monitor]}
monitor: {size: [0.55, 0.18, 0.42], spread: 1.3, is: [screen, computer, device], also: [computer monitor, computer screen, display], like: [tv, laptop], faces: [chair, keyboard]}
laptop: {size: [0.36, 0.28, 0.2], spread: 1.35, is: [computer, device], also: [notebook computer], like: [monitor]}
computer tower: {size: [0.45, 0.2, 0.43], spread: 1.3, is: [computer, device], also: [desktop computer, pc, cpu], deep: true}
keyboard: {size: [0.44, 0.16, 0.06], spread: 1.3, by: [monitor]}
computer mouse: {size: [0.11, 0.07, 0.06], spread: 1.3, also: [mouse]}
printer: {size: [0.48, 0.42, 0.32], spread: 1.45, is: [machine, device], also: [scanner, fax machine]}
copier: {size: [0.9, 0.68, 1.15], spread: 1.35, stands: true, is: [printer, machine], also: [copy machine, photocopier, copying machine, photo copier], like: [printer]}
telephone: {size: [0.22, 0.2, 0.12], spread: 1.5, is: [device], also: [phone]}
mobile phone: {size: [0.15, 0.08, 0.06], spread: 1.3, is: [telephone, device], also: [cell phone, cellphone, smartphone]}
tablet: {size: [0.25, 0.18, 0.06], spread: 1.3, is: [device], also: [ipad]}
remote control: {size: [0.18, 0.06, 0.06], spread: 1.3, is: [device], also: [remote]}
speaker: {size: [0.25, 0.22, 0.38], spread: 1.9, is: [device], also: [loudspeaker]}
projector: {size: [0.33, 0.27, 0.13], spread: 1.4, is: [device]}
camera: {size: [0.14, 0.1, 0.1], spread: 1.6, where: anywhere, is: [device]}
headphones: {size: [0.2, 0.17, 0.1], spread: 1.4, also: [headset]}
cable: {size: [0.4, 0.2, 0.12], spread: 2.2, where: anywhere, also: [cord, wire]}
power strip: {size: [0.3, 0.08, 0.07], spread: 1.5, also: [extension cord]}
robot: {size: [0.6, 0.5, 0.8], spread: 2.2, where: anywhere}

# Kitchen
refrigerator: {size: [0.8, 0.7, 1.7], spread: 1.35, stands: true, is: [appliance], also: [fridge, freezer]}
mini fridge: {size: [0.52, 0.5, 0.75], spread: 1.3, stands: true, is: [refrigerator, appliance], like: [refrigerator]}
stove: {size: [0.75, 0.65, 0.9], or: [0.75, 0.52, 0.1], spread: 1.4, is: [appliance], also: [cooker, stovetop, stove top, cooktop, hob], like: [oven]}
oven: {size: [0.65, 0.45, 0.7], spread: 1.45, is: [appliance], like: [stove]}
range hood: {size: [0.78, 0.48, 0.35], or: [0.9, 0.5, 0.9], spread: 1.5, is: [appliance], also: [hood, extractor hood, extractor fan, cooker hood], by: [stove]}
microwave: {size: [0.54, 0.36, 0.32], spread: 1.3, is: [appliance], also: [microwave oven]}
dishwasher: {size: [0.62, 0.4, 0.82], spread: 1.35, stands: true, is: [appliance, machine], also: [dish washer]}
washing machine: {size: [0.66, 0.64, 0.92], spread: 1.3, stands: true, is: [appliance, machine], also: [washer, dryer, clothes dryer]}
sink: {size: [0.58, 0.45, 0.24], spread: 1.45, common: true, also: [basin, washbasin, kitchen sink, bathroom sink], fixed: true, by: [bathroom vanity]}
faucet: {size: [0.2, 0.1, 0.25], spread: 1.6, also: [tap], by: [sink], part: [sink, counter, kitchen cabinet, bathroom vanity, bathtub]}
coffee machine: {size: [0.36, 0.3, 0.42], spread: 1.45, is: [appliance, machine], also: [coffee maker, coffeemaker, espresso machine]}
toaster: {size: [0.32, 0.22, 0.21], spread: 1.4, is: [appliance], also: [toaster oven], like: [microwave]}
kettle: {size: [0.22, 0.17, 0.24], spread: 1.3, is: [appliance], also: [teapot]}
blender: {size: [0.2, 0.18, 0.4], spread: 1.3, is: [appliance]}
water cooler: {size: [0.36, 0.34, 1.2], spread: 1.3, stands: true, is: [machine], also: [water dispenser, water fountain]}
vending machine: {size: [1, 0.8, 1.85], spread: 1.25, stands: true, is: [machine]}
dish rack: {size: [0.45, 0.35, 0.2], spread: 1.3, also: [plate rack, drying rack, dish drainer]}
cutting board: {size: [0.38, 0.26, 0.06], spread: 1.4, also: [chopping board]}
pot: {size: [0.3, 0.26, 0.18], spread: 1.5, also: [pan, saucepan, frying pan]}
plate: {size: [0.24, 0.24, 0.06], spread: 1.35, also: [dish, saucer]}
bowl: {size: [0.2, 0.2, 0.09], spread: 1.5, is: [container]}
cup: {size: [0.11, 0.1, 0.1], spread: 1.45, common: true, also: [mug, drinking glass]}
bottle: {size: [0.09, 0.08, 0.24], spread: 1.45, common: true, is: [container], also: [water bottle]}
can: {size: [0.08, 0.08, 0.13], spread: 1.6, is: [container], also: [tin, soda can]}
canister: {size: [0.13, 0.12, 0.18], spread: 1.5, is: [container], also: [jar], like: [can, bottle]}
tray: {size: [0.42, 0.3, 0.07], spread: 1.4}
utensils: {size: [0.3, 0.1, 0.25], spread: 1.7, also: [utensil, cutlery, kitchen utensils]}
fruit: {size: [0.18, 0.14, 0.1], spread: 1.8, is: [food]}
apple: {size: [0.09, 0.08, 0.08], spread: 1.6, is: [fruit, food]}
banana: {size: [0.2, 0.12, 0.07], spread: 1.4, is: [fruit, food]}
bread: {size: [0.25, 0.13, 0.1], spread: 1.5, is: [food]}
paper towel roll: {size: [0.13, 0.13, 0.27], spread: 1.35, also: [paper towel, kitchen roll]}

# Bathroom
toilet: {size: [0.7, 0.45, 0.75], spread: 1.25, stands: true, also: [commode, toilet bowl, toilet seat], deep: true}
urinal: {size: [0.4, 0.35, 0.7], spread: 1.3}
bathtub: {size: [1.55, 0.78, 0.55], spread: 1.25, stands: true, also: [tub, bath tub, bath], by: [shower, shower curtain]}
shower: {size: [1, 0.9, 2], spread: 1.35, also: [shower stall], fixed: true, by: [bathtub, shower curtain]}
shower curtain: {size: [1, 0.22, 1.8], spread: 1.45, is: [curtain], special: true, like: [curtain]}
towel: {size: [0.42, 0.15, 0.55], spread: 1.65, also: [hand towel, bath towel, washcloth, cloth, rag], like: [blanket, clothes]}
toilet paper: {size: [0.14, 0.12, 0.13], spread: 1.5, also: [toilet roll, toilet paper roll]}
soap dispenser: {size: [0.12, 0.1, 0.2], spread: 1.45, is: [dispenser], also: [soap, hand sanitizer]}
paper towel dispenser: {size: [0.32, 0.2, 0.38], spread: 1.3, is: [dispenser], also: [towel dispenser, hand dryer]}
tissue box: {size: [0.23, 0.13, 0.11], spread: 1.3, is: [box], also: [tissue]}
bathroom scale: {size: [0.32, 0.3, 0.06], spread: 1.3, also: [scale]}

# Containers and belongings
trash can: {size: [0.38, 0.32, 0.5], spread: 1.5, common: true, where: anywhere, stands: true, is: [bin, can, container], also: [trashcan, garbage can, trash bin, garbage bin, waste bin, wastebasket, waste basket, rubbish bin, dustbin, trash, garbage, waste can, trash receptacle, garbage receptacle, trashbin], like: [bucket]}
recycling bin: {size: [0.42, 0.35, 0.58], spread: 1.5, where: anywhere, stands: true, is: [bin, trash can, container], also: [recycle bin, recycling can], like: [trash can]}
cardboard box: {size: [0.42, 0.33, 0.3], spread: 1.7, common: true, is: [box, container], also: [carton, package, parcel], like: [storage bin]}
storage bin: {size: [0.5, 0.36, 0.3], spread: 1.55, is: [bin, box, container], also: [storage box, plastic bin, tote, storage container, plastic tub], like: [crate]}
crate: {size: [0.52, 0.36, 0.28], spread: 1.45, is: [box, container], like: [storage bin]}
basket: {size: [0.38, 0.3, 0.2], spread: 1.6, is: [container]}
laundry basket: {size: [0.52, 0.42, 0.5], spread: 1.4, is: [basket, container], also: [hamper, laundry hamper], like: [basket]}
bucket: {size: [0.3, 0.3, 0.32], spread: 1.35, is: [container], also: [pail]}
toolbox: {size: [0.48, 0.24, 0.24], spread: 1.4, is: [box], also: [tool box]}
backpack: {size: [0.42, 0.33, 0.42], spread: 1.35, is: [bag], also: [rucksack, back pack, bookbag, book bag, knapsack], like: [handbag]}
handbag: {size: [0.36, 0.22, 0.28], spread: 1.5, is: [bag], also: [purse, duffel bag, tote bag], like: [backpack]}
plastic bag: {size: [0.38, 0.28, 0.3], spread: 1.6, is: [bag], also: [shopping bag, trash bag]}
suitcase: {size: [0.52, 0.33, 0.6], spread: 1.4, is: [bag], also: [luggage, briefcase]}
clothes: {size: [0.55, 0.38, 0.45], spread: 1.9, also: [clothing, laundry, shirt, pants, sweater], like: [towel]}
jacket: {size: [0.52, 0.28, 0.75], spread: 1.4, is: [clothes], also: [coat, hoodie], like: [clothes]}
shoe: {size: [0.3, 0.2, 0.13], spread: 1.45, also: [sneaker, boot, slipper, sandal]}
hat: {size: [0.26, 0.22, 0.14], spread: 1.4, also: [cap, helmet]}
umbrella: {size: [0.15, 0.12, 0.8], spread: 1.8, where: anywhere}
book: {size: [0.27, 0.2, 0.15], spread: 1.9, common: true, also: [notebook, textbook, magazine, binder], like: [paper]}
paper: {size: [0.3, 0.21, 0.08], spread: 1.7, also: [document, sheet of paper, paper sheet, leaflet, flyer]}
keys: {size: [0.08, 0.06, 0.06], spread: 1.4, also: [key]}
plant: {size: [0.65, 0.6, 0.95], spread: 2, common: true, where: anywhere, also: [potted plant, houseplant, house plant, indoor plant], like: [flower pot]}
flower pot: {size: [0.35, 0.35, 0.38], spread: 1.7, where: anywhere, also: [planter, plant pot], part: [plant]}
flowers: {size: [0.32, 0.3, 0.4], spread: 1.6, where: anywhere, is: [plant], also: [flower, bouquet]}
vase: {size: [0.17, 0.17, 0.32], spread: 1.6}
candle: {size: [0.09, 0.09, 0.15], spread: 1.6}
statue: {size: [0.25, 0.22, 0.45], spread: 2.4, where: anywhere, also: [sculpture, figurine]}
stuffed animal: {size: [0.32, 0.25, 0.32], spread: 1.6, is: [toy], also: [teddy bear, plush toy, doll]}
ball: {size: [0.25, 0.25, 0.25], spread: 1.9, where: anywhere, is: [toy]}

# Leisure, tools and the living
piano: {size: [1.48, 0.6, 1.15], spread: 1.35, stands: true}
guitar: {size: [0.38, 0.2, 1], spread: 1.3}
foosball table: {size: [1.42, 0.85, 0.92], spread: 1.25, stands: true, is: [table], special: true, also: [table football, football table, kicker]}
pool table: {size: [2.4, 1.35, 0.82], spread: 1.2, stands: true, is: [table], special: true, also: [billiard table]}
ping pong table: {size: [2.7, 1.5, 0.8], spread: 1.2, stands: true, is: [table], special: true}
treadmill: {size: [1.8, 0.8, 1.35], spread: 1.3, stands: true, is: [machine], also: [exercise machine]}
exercise bike: {size: [1.1, 0.55, 1.25], spread: 1.3, stands: true, is: [machine], also: [stationary bike]}
weight bench: {size: [1.3, 0.8, 0.9], spread: 1.5, stands: true, is: [bench], special: true, also: [bench press, gym bench]}
barbell: {size: [1.6, 0.4, 0.4], spread: 1.4, like: [dumbbell]}
dumbbell: {size: [0.35, 0.15, 0.15], spread: 1.5, like: [barbell]}
wheelchair: {size: [1, 0.65, 0.95], spread: 1.25, where: anywhere, stands: true}
aquarium: {size: [0.8, 0.38, 0.48], spread: 1.6, also: [fish tank]}
ladder: {size: [0.55, 0.4, 1.6], spread: 1.6, where: anywhere, stands: true, also: [stepladder]}
vacuum cleaner: {size: [0.36, 0.3, 1], spread: 1.5, stands: true, also: [vacuum, hoover]}
broom: {size: [0.28, 0.12, 1.3], spread: 1.35, also: [mop]}
ironing board: {size: [1.2, 0.38, 0.9], spread: 1.5, stands: true}
tripod: {size: [0.6, 0.55, 1.35], spread: 1.4, stands: true, is: [stand], also: [easel]}
tool: {size: [0.28, 0.12, 0.08], spread: 1.8}
barrel: {size: [0.58, 0.58, 0.88], spread: 1.3, where: anywhere, stands: true, is: [container], also: [drum]}
person: {size: [0.55, 0.42, 1.55], spread: 1.35, where: anywhere, also: [man, woman, human, child, people, guy, someone, somebody, lady, pedestrian]}
dog: {size: [0.75, 0.32, 0.55], spread: 1.6, where: anywhere, is: [animal]}
cat: {size: [0.45, 0.22, 0.28], spread: 1.4, where: anywhere, is: [animal]}

# Warehouses and shops
pallet: {size: [1.2, 0.9, 0.15], spread: 1.3}
pallet rack: {size: [5, 1.1, 3.2], spread: 1.9, stands: true, is: [shelf], also: [warehouse rack, racking], like: [shelf]}
stack of boxes: {size: [1.6, 1.3, 1.3], spread: 1.45, is: [box], also: [stack of cardboard boxes, pile of cardboard boxes, pile of boxes, stack of cartons, pile of cartons]}
stack of bins: {size: [1.1, 0.8, 1.3], spread: 1.45, is: [bin], special: true, also: [stack of crates, stack of totes, pile of bins, pile of crates]}
pallet jack: {size: [1.4, 0.55, 1.1], spread: 1.3, where: anywhere, stands: true, is: [cart], special: true, also: [pallet truck], like: [hand truck]}
hand truck: {size: [0.55, 0.5, 1.2], spread: 1.3, where: anywhere, stands: true, is: [cart], also: [sack truck, dolly], like: [pallet jack]}
dumpster: {size: [1.6, 1.05, 1.25], spread: 1.4, where: anywhere, stands: true, is: [bin, container], also: [wheelie bin], like: [trash can]}
conveyor belt: {size: [4, 0.8, 0.9], spread: 1.8, stands: true, is: [machine], also: [conveyor]}
shopping cart: {size: [0.95, 0.55, 1], spread: 1.25, where: anywhere, stands: true, is: [cart], also: [shopping trolley]}
service counter: {size: [2.4, 0.8, 1.05], spread: 1.5, stands: true, is: [counter], also: [checkout counter, checkout, reception desk, front desk], like: [desk]}
cash register: {size: [0.4, 0.38, 0.35], spread: 1.4, is: [machine, device], also: [till]}
display case: {size: [1.3, 0.6, 1.2], spread: 1.6, stands: true, is: [cabinet], also: [showcase, display cabinet]}
clothes rack: {size: [1.3, 0.55, 1.55], spread: 1.4, stands: true, also: [clothing rack, clothes rail]}
mannequin: {size: [0.5, 0.35, 1.75], spread: 1.25, stands: true}

# Vehicles and the street
bicycle: {size: [1.65, 0.5, 1], spread: 1.35, where: anywhere, stands: true, category: vehicle, is: [vehicle], also: [bike]}
motorcycle: {size: [2.05, 0.8, 1.15], spread: 1.25, where: outdoors, stands: true, category: vehicle, is: [vehicle], also: [motorbike, moped, scooter]}
car: {size: [4.4, 1.8, 1.5], spread: 1.25, where: outdoors, stands: true, category: vehicle, is: [vehicle], also: [automobile, sedan, suv, hatchback, saloon, coupe, taxi], like: [van]}
van: {size: [5.2, 2, 2.1], spread: 1.25, where: outdoors, stands: true, category: vehicle, is: [vehicle], also: [minivan], like: [car, truck]}
truck: {size: [7, 2.4, 2.9], spread: 1.5, where: outdoors, stands: true, category: vehicle, is: [vehicle], also: [lorry, pickup truck, pickup], like: [van]}
bus: {size: [11.5, 2.5, 3.2], spread: 1.3, where: outdoors, stands: true, category: vehicle, is: [vehicle]}
trailer: {size: [3, 1.7, 1.7], spread: 1.5, where: outdoors, stands: true, category: vehicle, is: [vehicle]}
forklift: {size: [2.8, 1.2, 2.1], spread: 1.3, where: anywhere, stands: true, category: vehicle, is: [vehicle]}
wheel: {size: [0.6, 0.2, 0.6], spread: 1.4, where: anywhere, also: [tire, tyre], part: [vehicle, cart, dumpster, office chair, wheelchair]}
traffic cone: {size: [0.35, 0.35, 0.65], spread: 1.35, where: anywhere, stands: true, also: [cone]}
fire hydrant: {size: [0.35, 0.3, 0.75], spread: 1.3, where: outdoors, stands: true, also: [hydrant]}
pole: {size: [0.3, 0.25, 4.5], spread: 2, where: anywhere, category: structure, also: [post, lamp post, street light, streetlight, lamppost, light pole, lightpole, street lamp, streetlamp, utility pole]}
traffic light: {size: [1.5, 0.4, 5], spread: 2, where: outdoors, category: structure, is: [pole], also: [traffic signal, stoplight]}
fence: {size: [6, 0.2, 1.5], spread: 2.2, where: anywhere, category: structure}
tree: {size: [5, 5, 7], spread: 2, where: outdoors, category: vegetation, is: [vegetation]}
bush: {size: [1.6, 1.3, 1.2], spread: 1.9, where: outdoors, category: vegetation, is: [plant, vegetation], also: [shrub, hedge]}
building: {size: [18, 12, 9], spread: 2.6, where: outdoors, category: building, also: [edifice, structure, office building, apartment building, housing complex, complex, hall, warehouse, facility, hangar, barn, pavilion, clubhouse], like: [stadium]}
house: {size: [11, 8, 7], spread: 1.6, where: outdoors, category: building, is: [building], also: [home, cottage, bungalow, townhouse, town house, residence], like: [building]}
shed: {size: [4, 3, 2.6], spread: 1.5, where: outdoors, category: building, is: [building], also: [hut]}
aircraft: {size: [25, 24, 7], spread: 2, where: outdoors, category: vehicle, also: [airplane, aeroplane, plane, jet]}
bridge: {size: [50, 10, 6], spread: 2.2, where: outdoors, category: structure, also: [footbridge, overpass, viaduct]}

# Open ground
road: {size: [120, 8, 0.2], spread: 2, where: outdoors, category: ground, also: [street, lane, avenue, highway, roadway, alley], like: [path]}
path: {size: [40, 2.5, 0.15], spread: 2, where: outdoors, category: ground, also: [sidewalk, pavement, footpath, driveway, walkway], like: [bridge], by: [road]}
railway: {size: [200, 8, 0.3], spread: 2, where: outdoors, category: ground, also: [railroad, train track, railway line]}
parking lot: {size: [45, 25, 0.2], spread: 2, where: outdoors, category: ground, also: [car park, carpark, parking, parking area, lot, parking garage, paved area, asphalt, tarmac]}
lawn: {size: [40, 25, 0.2], spread: 2.4, where: outdoors, category: ground, is: [field, land, grass], also: [yard, backyard, garden, courtyard, grass area, green space, turf], like: [field, pitch]}
field: {size: [80, 50, 0.2], spread: 2.4, where: outdoors, category: ground, is: [land, grass], also: [meadow, grassland, pasture, clearing, paddock, plot], like: [lawn]}
park: {size: [200, 120, 0.2], spread: 2.4, where: outdoors, category: ground, is: [land], like: [lawn, field]}
pitch: {size: [100, 60, 0.2], spread: 1.7, where: outdoors, category: ground, is: [field], also: [sports field, playing field, practice field, training ground, sports ground, athletic field, playing surface, training field], like: [lawn]}
football field: {size: [105, 62, 0.2], spread: 1.5, where: outdoors, category: ground, is: [pitch, field], also: [soccer field, football pitch, soccer pitch, gridiron], like: [pitch, lawn]}
baseball field: {size: [110, 100, 0.2], spread: 1.4, where: outdoors, category: ground, is: [pitch, field], also: [baseball diamond, ballpark], like: [pitch]}
tennis court: {size: [38, 25, 0.2], spread: 1.5, where: outdoors, category: ground, is: [court], like: [basketball court]}
basketball court: {size: [30, 18, 0.2], spread: 1.4, where: outdoors, category: ground, is: [court], like: [tennis court]}
stadium: {size: [220, 180, 30], spread: 1.5, where: outdoors, category: building, also: [arena, grandstand, sports venue]}
church: {size: [35, 16, 18], spread: 1.6, where: outdoors, category: building, is: [building], also: [chapel, cathedral]}
lake: {size: [120, 70, 0.2], spread: 2.8, where: outdoors, category: water, is: [water], also: [pond, reservoir, lagoon], like: [river]}
river: {size: [400, 60, 0.2], spread: 2.8, where: outdoors, category: water, is: [water], also: [stream, canal, creek, waterway], like: [lake]}
swimming pool: {size: [18, 9, 0.2], spread: 1.8, where: outdoors, category: water, is: [water], also: [pool]}
