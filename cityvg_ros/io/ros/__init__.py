"""ROS 2 messages and bags, read with no ROS installed."""
