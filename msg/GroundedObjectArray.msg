std_msgs/Header header
GroundedObject[] objects
