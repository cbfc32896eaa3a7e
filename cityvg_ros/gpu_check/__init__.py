"""Every CUDA path against its CPU twin. It needs no network, no cached model, no ROS and no map."""
