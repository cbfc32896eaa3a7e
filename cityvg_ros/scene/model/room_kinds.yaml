# Kinds of room, and the things that mark each (model-written from general knowledge, fitted to no data set).
#   also      other names for the same room
#   marks     nouns of the vocabulary, each with the log-odds that one or more such things add for this kind
#   walled    is never a part of an open plan
#   outdoors  its names also mean a building or a yard, so the parser does not take them for a room
kitchen:
  also: [kitchenette]
  marks: {stove: 3, oven: 2.5, range hood: 2.5, refrigerator: 3, dishwasher: 2, kitchen cabinet: 2, kitchen island: 2, microwave: 1.5,
          coffee machine: 1, toaster: 1, kettle: 1, sink: 1, counter: 1, dish rack: 1, dining table: 1.5}
bedroom:
  also: [bed room, guest room]
  marks: {bed: 5, nightstand: 1.5, wardrobe: 1.5, dresser: 1, headboard: 1, desk: 0.7, tv: 0.5, pillow: 0.3}
bathroom:
  also: [restroom, washroom, lavatory, wc]
  walled: true
  marks: {toilet: 5, urinal: 4, bathtub: 4, shower: 3, shower curtain: 2, bathroom vanity: 2, sink: 1, toilet paper: 1, towel: 0.5,
          soap dispenser: 0.5, washing machine: 1.5}
living room:
  also: [lounge, sitting room, family room, livingroom]
  marks: {sofa: 3.5, coffee table: 1.5, tv stand: 1.5, tv: 1, armchair: 1, fireplace: 2, piano: 1, foosball table: 1, pool table: 1,
          dining table: 0.7, bookshelf: 0.7}
dining room:
  also: [canteen]
  marks: {dining table: 3, chair: 0.5}
office:
  also: [study]
  marks: {desk: 2, office chair: 1.5, monitor: 1.5, keyboard: 1, computer tower: 1, file cabinet: 1.5, printer: 1, copier: 1, bookshelf: 0.7,
          whiteboard: 0.7}
meeting room:
  also: [conference room, boardroom]
  marks: {dining table: 1.5, table: 1, office chair: 1.5, whiteboard: 1.5, projector: 1.5, projector screen: 2}
classroom:
  marks: {blackboard: 3, desk: 1, whiteboard: 1, projector screen: 1}
laundry room:
  also: [utility room]
  marks: {washing machine: 3.5, laundry basket: 1, ironing board: 1.5}
storeroom:
  also: [storage room, store room, stockroom, pantry]
  marks: {shelf: 1, cardboard box: 1, storage bin: 1, stack of boxes: 1.5, ladder: 0.7}
corridor:
  also: [hallway, passage, passageway]
  marks: {shoe rack: 1, coat rack: 1}
lobby:
  also: [foyer]
  marks: {service counter: 2.5, elevator: 2}
gym:
  outdoors: true
  marks: {treadmill: 2.5, exercise bike: 2, weight bench: 2, barbell: 1, dumbbell: 0.5}
warehouse:
  outdoors: true
  marks: {pallet rack: 3, pallet jack: 2, forklift: 3, pallet: 1.5, stack of boxes: 1.5, stack of bins: 1, conveyor belt: 2, shelf: 1,
          cardboard box: 1}
shop:
  also: [store]
  outdoors: true
  marks: {cash register: 3, service counter: 2, shopping cart: 2, display case: 1.5, clothes rack: 1.5, mannequin: 2.5, bookshelf: 1, shelf: 0.7}
garage:
  outdoors: true
  marks: {car: 4, workbench: 1.5, bicycle: 1, toolbox: 1}
