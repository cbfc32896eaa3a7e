uint64 id
string label
string name
float32 confidence
geometry_msgs/Pose center             # of an upright box
geometry_msgs/Vector3 size
builtin_interfaces/Time last_seen
string category                       # such as object, vehicle, building or room
Score[] scores                        # in an answer: what ranked it
# On the `objects` topic, its place in the scene graph. `room` and `parent` hold one id, or none.
uint64[] room
uint64[] parent
string relation                       # to its parent: on, in or part_of
int32 storey                          # of a room
uint64[] adjacent                     # the rooms that a room opens into
