# Parameters of both nodes; `cityvg --config` reads the same file. docs/configuration.md lists every key.
/**:
  ros__parameters:
    map_frame: map
    base_frame: base_link
    robot_radius: 0.3
    device: auto
