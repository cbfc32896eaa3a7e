# ERROR is 0, so that a zeroed message never reads as success.
uint8 ERROR=0
uint8 FOUND=1
uint8 AMBIGUOUS=2
uint8 NOT_FOUND=3
uint8 NO_GOAL=4                       # a prohibition, a cancellation or a remark
std_msgs/Header header
string query
uint8 status
GroundedObject[] objects              # best first
string reasoning
bool has_approach
geometry_msgs/PoseStamped approach
string intent                         # go, ask, avoid or none; drive only on go
string[] ignored                      # the words that had no effect
uint32 count                          # of a set, whose members are the objects; else 0
GroundingStep[] steps                 # for several destinations, in order; this message is the first
string question                       # with AMBIGUOUS: what to ask back
