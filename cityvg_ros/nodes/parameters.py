"""The settings as ROS parameters, each with its description and its limits. They are read once, at start."""

from __future__ import annotations

from typing import Any

from rcl_interfaces.msg import ParameterDescriptor

from cityvg_ros.config import Config, describe

_LIMITS = {"minimum": "at least", "exclusiveMinimum": "above", "maximum": "at most", "enum": "one of"}


def read_parameters(node: Any) -> Config:
    settings, schema = {}, Config.model_json_schema()
    for key, (default, text) in describe().items():
        # The config checks the types, so that `robot_radius: 1` works like `1.0`.
        descriptor = ParameterDescriptor(
            description=text, additional_constraints=_limits(schema, key), read_only=True, dynamic_typing=True
        )
        # An empty list has no type in ROS, so one is left unset.
        value = node.declare_parameter(key, None if default == () else default, descriptor).value
        settings[key] = default if value is None else value
    if unknown := sorted(set(node._parameter_overrides) - {*settings, "use_sim_time"}):
        node.get_logger().warning(f"ignoring unknown parameters: {', '.join(unknown)}")
    return Config.of(settings, "parameters")


def _limits(schema: dict[str, Any], key: str) -> str:
    section, _, name = key.rpartition(".")
    owner = schema["$defs"][getattr(Config.model_fields[section].annotation, "__name__", "")] if section else schema
    entry = owner["properties"][name]
    return ", ".join(f"{words} {entry[limit]}" for limit, words in _LIMITS.items() if limit in entry)
