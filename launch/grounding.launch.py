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
TOPICS = ("color/image", "color/camera_info", "depth/image", "depth/camera_info", "camera_pose", "points", "query")
ARGUMENTS = {
    "params_file": (str(CONFIG / "default.yaml"), "Parameters of both nodes."),
    "map": ("", "The map file to extend. Empty: the one in params_file, else a new one for this run."),
    "namespace": ("", "Namespace of the nodes, their topics and the action."),
    "use_sim_time": ("false", "Take the time from /clock."),
    "rviz": ("false", "Start RViz."),
    "demo": ("false", "Play the bundled scene as the camera."),
    **{topic.replace("/", "_"): (topic, f"The topic to use as {topic}.") for topic in TOPICS},
}


def nodes(context):
    value = {name: LaunchConfiguration(name).perform(context) for name in ARGUMENTS}
    params_file = Path(value["params_file"]).expanduser()
    if not params_file.is_file():
        raise FileNotFoundError(f"params_file {params_file} does not exist")
    clock = {"use_sim_time": ParameterValue(LaunchConfiguration("use_sim_time"), value_type=bool)}
    chosen_map = {"map": ParameterValue(value["map"], value_type=str)} if value["map"] else {}
    shared = {
        "package": "cityvg_ros",
        "namespace": value["namespace"],
        "parameters": [str(params_file), clock | chosen_map],
        "remappings": [(topic, value[topic.replace("/", "_")]) for topic in TOPICS],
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
            condition=IfCondition(value["rviz"]),
        ),
    ]


def generate_launch_description():
    declared = [
        DeclareLaunchArgument(name, default_value=default, description=text)
        for name, (default, text) in ARGUMENTS.items()
    ]
    return LaunchDescription([*declared, OpaqueFunction(function=nodes)])
