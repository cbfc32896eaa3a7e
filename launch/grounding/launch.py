"""Starts the mapper and the grounder. `ros2 launch cityvg_ros grounding.launch.py --show-args` lists the arguments."""

from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

CONFIG = Path(get_package_share_directory("cityvg_ros"), "config")
PRESETS = {path.stem: path for path in sorted(CONFIG.glob("*.yaml"))}
TOPICS = (
    *("color/image", "color/camera_info", "depth/image", "depth/camera_info", "camera_pose", "points"),
    *("/tf", "/tf_static", "path", "query", "costmap", "goal_pose"),
)
REMAPPED = {topic.lstrip("/").replace("/", "_"): topic for topic in TOPICS}  # by argument
# Each replaces the value in params_file, unless it is left empty.
PARAMETERS = {"map": str, "autostart": bool, "relay": bool}
ARGUMENTS = {
    "params_file": ("default", f"Parameters of both nodes: a file, or a preset ({', '.join(PRESETS)})."),
    "map": ("", "The map file to extend. Empty: the one in params_file, else a new one for this run."),
    "autostart": ("", "false: wait for a lifecycle manager. Empty: as in params_file, else true."),
    "relay": ("", "true: send found answers to Nav2, which moves the robot. Empty: as in params_file, else false."),
    "namespace": ("", "Namespace of the nodes, their topics and the action."),
    "use_sim_time": ("false", "Take the time from /clock."),
    "rviz": ("false", "Start RViz."),
    "demo": ("false", "Play the bundled scene as the camera."),
    **{name: (topic, f"The topic to use as {topic}.") for name, topic in REMAPPED.items()},
}


def nodes(context):
    value = {name: LaunchConfiguration(name).perform(context) for name in ARGUMENTS}
    params_file = Path(value["params_file"]).expanduser()
    if not params_file.is_file():
        if value["params_file"] not in PRESETS:
            raise FileNotFoundError(f"params_file {params_file} does not exist; the presets are {', '.join(PRESETS)}")
        params_file = PRESETS[value["params_file"]]
    clock = {"use_sim_time": ParameterValue(LaunchConfiguration("use_sim_time"), value_type=bool)}
    chosen = {
        name: ParameterValue(LaunchConfiguration(name), value_type=kind)
        for name, kind in PARAMETERS.items()
        if value[name]
    }
    remappings = [(topic, value[name]) for name, topic in REMAPPED.items()]
    shared = {
        "package": "cityvg_ros",
        "namespace": value["namespace"],
        "parameters": [str(params_file), clock | chosen | {"has_mapper": True}],
        "remappings": remappings,
        "output": "screen",
    }
    return [
        Node(executable="mapper", **shared),
        Node(executable="grounder", **shared),
        Node(executable="player", condition=IfCondition(value["demo"]), **shared),
        Node(
            package="rviz2",
            executable="rviz2",
            namespace=value["namespace"],
            arguments=["-d", str(CONFIG / "grounding.rviz")],
            parameters=[clock],
            remappings=remappings,
            condition=IfCondition(value["rviz"]),
        ),
    ]


def generate_launch_description():
    declared = [
        DeclareLaunchArgument(name, default_value=default, description=text)
        for name, (default, text) in ARGUMENTS.items()
    ]
    return LaunchDescription([*declared, OpaqueFunction(function=nodes)])
