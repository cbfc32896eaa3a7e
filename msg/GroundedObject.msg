uint64 id
string label
string name
float32 confidence
geometry_msgs/Pose center             # of an upright box
geometry_msgs/Vector3 size
builtin_interfaces/Time last_seen
