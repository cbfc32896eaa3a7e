# How well an object did on one thing that was asked.
string text                           # such as "beside the sofa"
float32 fit                           # from 0 to 1; NaN if the map cannot tell
uint64[] anchors                      # the ids of what it was compared with
