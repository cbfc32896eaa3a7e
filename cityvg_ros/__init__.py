"""Open-vocabulary 3D grounding for ROS 2. The Python API is in `cityvg_ros.pipeline`."""

import pkgutil

# colcon generates `cityvg_ros.msg` and `cityvg_ros.action` in another folder of the same package.
__path__ = pkgutil.extend_path(__path__, __name__)
