"""Corrections of a map, from what a SLAM or a localiser says of the robot's past poses."""
