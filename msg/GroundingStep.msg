# The result for one of several destinations. Its fields and status codes are those of Grounding.
string query                          # the words about this destination
uint8 status
GroundedObject[] objects
string reasoning
bool has_approach
geometry_msgs/PoseStamped approach
string intent
string[] ignored
uint32 count
string question
