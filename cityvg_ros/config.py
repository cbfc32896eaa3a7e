"""Every setting, once. The same keys serve ROS parameters, `--config` files and `--set`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from cityvg_ros.errors import InputError, first_problem, one_line
from cityvg_ros.files import read_text


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True)


class ModelsConfig(_Section):
    image_text: str = Field(
        default="google/siglip2-base-patch16-224",
        description="A CLIP-family model for open_clip or transformers: hub name or folder.",
    )
    sam: str = Field(
        default="facebook/sam-vit-base", description="SAM or SAM 2: hub name or folder; or an official SAM `.pth` file."
    )
    sentences: str = Field(
        default="sentence-transformers/all-MiniLM-L6-v2",
        description="The encoder of needs and captions: hub name or folder.",
    )
    parser_base: str = Field(
        default="google/flan-t5-small", description="What `cityvg train-parser` starts from: hub name or folder."
    )


class MappingConfig(_Section):
    segmenter: Literal["auto", "geometric", "sam"] = Field(
        default="auto", description="`auto` is `sam` on CUDA, else `geometric`."
    )
    max_depth: float = Field(default=8.0, gt=0.1, le=65, description="Metres. Depth beyond it is ignored.")
    keyframe_distance: float = Field(
        default=0.2, ge=0, description="Metres from every earlier keyframe that make a view new."
    )
    keyframe_angle: float = Field(
        default=0.17, ge=0, description="Radians from every earlier keyframe that make a view new."
    )
    keyframe_views: int = Field(
        default=2, ge=0, le=6, description="Keyframes that should show each surface. 0: every new view is taken."
    )
    close_ups: int = Field(
        default=3, ge=0, description="Close-up embeddings per keyframe; the rest wait for idle time."
    )
    queue: int = Field(
        default=64, ge=1, le=1000, description="Keyframes that may wait for the mapper; more are skipped."
    )
    queue_megabytes: float = Field(
        default=256.0, gt=0, description="The memory that each queue of frames, sweeps or pictures may take."
    )
    sync_tolerance: float = Field(
        default=0.02, ge=0, description="Seconds by which colour and depth stamps may differ."
    )
    transform_wait: float = Field(default=4.0, ge=0, description="Seconds that a frame waits for its pose.")
    check_origin: bool = Field(
        default=True, description="Write to a reopened map only while the first frames agree with it."
    )
    odom_frame: str = Field(
        default="odom", description="A jump of this frame in `map_frame` may be a loop closure. Empty: none is."
    )
    depth_unit: float = Field(
        default=0.0, ge=0, le=1, description="Metres in one unit of a depth image. 0: what its encoding or format says."
    )
    check_cameras: bool = Field(
        default=True, description="Refuse wrong camera axes, depth in another unit, and a world that is not level."
    )
    skip_limit: float = Field(
        default=0.5, ge=0, le=1, description="Refuse a bag or capture if a larger share of its frames cannot be used."
    )


class ParserConfig(_Section):
    kind: Literal["rules", "endpoint", "tuned"] = Field(
        default="rules", description="What turns text into a query tree: `rules`, `endpoint` or `tuned`."
    )
    url: str = Field(
        default="", description="For `endpoint`: an OpenAI-compatible base URL. Its key is `$CITYVG_API_KEY`."
    )
    model: str = Field(
        default="", description="For `endpoint`: the model's name. For `tuned`: what `cityvg train-parser` wrote."
    )
    timeout: float = Field(
        default=8.0, gt=0, le=3600, description="Seconds that `endpoint` or `tuned` may take over one text."
    )
    max_tokens: int = Field(default=2048, ge=16, description="For `endpoint`: tokens in a reply, thinking included.")

    @model_validator(mode="after")
    def _fits_kind(self) -> ParserConfig:
        for key, needed in (("url", self.kind == "endpoint"), ("model", self.kind != "rules")):
            if needed != bool(getattr(self, key).strip()):
                raise ValueError(f"kind {self.kind!r} {'needs' if needed else 'takes no'} parser.{key}")
        _check_url(self.url)
        return self


class VlmConfig(_Section):
    url: str = Field(default="", description="An OpenAI-compatible base URL. Its key is `$CITYVG_API_KEY`.")
    model: str = Field(
        default="", description="The endpoint's model; with no `vlm.url`, a local one: hub name or folder. Empty: none."
    )
    timeout: float = Field(
        default=30.0, gt=0, le=3600, description="Seconds that one call may take, and all the calls of one query."
    )
    max_tokens: int = Field(default=2048, ge=16, description="Tokens in an endpoint's reply, thinking included.")
    concurrency: int = Field(default=24, ge=1, le=256, description="Calls that an endpoint gets at once.")
    trajectories: int = Field(default=3, ge=1, le=16, description="Independent judgments of each candidate.")
    chain_of_thought: bool = Field(default=True, description="Judge in three reasoned stages; else with one word.")
    category_weight: float = Field(default=1.0, ge=0, description="The reward for being of the kind described.")
    appearance_weight: float = Field(default=1.0, ge=0, description="The reward for looking as described.")
    spatial_weight: float = Field(default=1.0, ge=0, description="The reward for lying where described.")

    @model_validator(mode="after")
    def _is_whole(self) -> VlmConfig:
        _check_url(self.url)
        if self.url and not self.model.strip():
            raise ValueError("vlm.url needs vlm.model")
        if not self.category_weight + self.appearance_weight + self.spatial_weight:
            raise ValueError("one of the three weights must be above 0")
        return self


def _check_url(url: str) -> None:
    # Credentials in a URL would show in parameters and errors.
    if url and not re.fullmatch(r"https?://[^\s/@?#]+(/[^\s?#]*)?", url):
        raise ValueError("url must be http(s)://HOST[:PORT][/PATH], with no user, password or query")


class CaptureConfig(_Section):
    up: Literal["auto", "cameras", "x", "y", "z", "-x", "-y", "-z"] = Field(
        default="auto", description="A capture's up: an axis such as `-y`, or by its `cameras`. `auto`: z, checked."
    )
    camera_axes: Literal["auto", "opencv", "opengl", "body"] = Field(
        default="auto", description="The camera's axes in its poses: z forward, z back or x forward. `auto`: by format."
    )
    scale: float = Field(default=0.0, ge=0, description="Metres in one unit of a capture's poses. 0: they are metres.")


class BagConfig(_Section):
    color: str = Field(default="", description="A bag's topic of colour images. Empty: every camera. `none`: not any.")
    color_info: str = Field(default="", description="Its `CameraInfo` topic. Empty: the one that belongs to it.")
    depth: str = Field(default="", description="A bag's topic of depth images. Empty: the only one. `none`: not any.")
    depth_info: str = Field(default="", description="Its `CameraInfo` topic. Empty: the one that belongs to it.")
    points: str = Field(default="", description="A bag's topic of clouds. Empty: the only one. `none`: not any.")
    pose: str = Field(default="", description="A bag's topic of poses. Empty: the only one, where TF does not serve.")
    path: str = Field(default="", description="A bag's topic of corrected paths. Empty: the SLAM's. `none`: not any.")


class CloudConfig(_Section):
    crs: str = Field(
        default="", description="The coordinate system of cloud files that name none, such as `EPSG:2994`."
    )
    unit: float = Field(
        default=0.0, ge=0, description="Metres in one unit of such files, as 0.3048 for feet. 0: metres, checked."
    )
    up: Literal["auto", "x", "y", "z", "-x", "-y", "-z"] = Field(
        default="auto", description="The axis that is up in such files. `auto`: z, or y in a mesh; checked."
    )


class SurveyConfig(_Section):
    use_classes: bool = Field(
        default=True, description="Use a cloud's own classes and instance ids, where it has them."
    )
    looks: bool = Field(
        default=True, description="Embed each large object's view from above, for finer labels and any other word."
    )


class LidarConfig(_Section):
    files: Literal["auto", "sweep", "street", "survey"] = Field(
        default="auto",
        description="Whether a cloud file is one `sweep`, a `street`'s merged sweeps or a `survey`; `auto` looks.",
    )
    min_range: float = Field(
        default=2.5, ge=0, le=9, description="Metres around the LiDAR in which points are the robot's own body."
    )
    max_range: float = Field(default=60.0, ge=10, le=150, description="Metres. Points beyond it are ignored.")
    queue: int = Field(default=8, ge=1, le=1000, description="Sweeps that may wait for the mapper; more are skipped.")


class FieldsConfig(_Section):
    online: Literal["auto", "always", "never"] = Field(
        default="auto", description="Whether the mapper builds the field as it goes. `auto`: only on CUDA."
    )
    backend: Literal["gaussians", "ngp", "nerf"] = Field(
        default="gaussians", description="The scene representation of `cityvg fields`. Online it is `gaussians`."
    )
    effort: float = Field(default=1.0, gt=0, le=100, description="Scales the steps of `cityvg fields`.")
    seconds: float = Field(
        default=480.0, gt=0, description="The time that `cityvg fields` may train for; its schedule shrinks to fit."
    )
    max_primitives: int = Field(
        default=0, ge=0, le=8_000_000, description="Gaussians or surface voxels. 0: the default for the device."
    )
    features: Literal["auto", "lifted", "trained", "combined"] = Field(
        default="auto", description="What queries use. `auto`: `combined` for `spatial_reasoner`, else `lifted`."
    )
    visual_properties: bool = Field(default=True, description="Train the heads on opacity and colour too.")
    instance_field: bool = Field(default=True, description="Tell touching things of one kind apart by it.")
    instance_graph: bool = Field(default=True, description="Complete each candidate to the whole thing.")


class AdaptConfig(_Section):
    captions: bool = Field(default=True, description="Let a configured `vlm` label objects and caption edges.")
    clustering: Literal["graph", "kmeans"] = Field(
        default="graph",
        description="`graph` scores pairs around each landmark, by a configured `vlm` or by their facts.",
    )
    gate: int = Field(default=7, ge=0, le=10, description="The score from which an object joins a cluster.")
    loss: Literal["infonce", "triplet"] = Field(default="infonce", description="`infonce` is the paper's equation 3.")
    temperature: float = Field(default=0.05, gt=0, le=10, description="Of `infonce`.")
    epochs: int = Field(default=12, ge=1, le=1000, description="Passes over the clusters.")
    batch_size: int = Field(default=32, ge=2, le=1024, description="Triplets in a step.")
    learning_rate: float = Field(default=1e-4, gt=0, le=1, description="At its peak, after a warm-up of 5%.")
    seconds: float = Field(
        default=150.0, gt=0, description="The most that fine-tuning takes; its schedule shrinks to fit."
    )
    vlm_seconds: float = Field(default=300.0, gt=0, description="The most that captions and scores wait for the `vlm`.")


class Config(_Section):
    map: str = Field(
        default="", description="The map file of the nodes. Empty: the mapper starts a new one and announces it."
    )
    map_frame: str = Field(
        default="map", min_length=1, description="The fixed frame, z up, that objects and answers are in."
    )
    base_frame: str = Field(
        default="base_link", description="The robot's frame. Left and right are seen from it by default."
    )
    datum: tuple[float, ...] = Field(
        default=(),
        description="Latitude, longitude (degrees), altitude (metres) and heading (radians from east) of `map_frame`.",
    )
    cameras: tuple[str, ...] = Field(default=(), description="Topic prefixes of further cameras.")
    robot_radius: float = Field(default=0.3, gt=0, le=10, description="Metres that an approach pose keeps clear.")
    robot_height: float = Field(
        default=1.5, ge=0.2, le=10, description="Metres above the floor up to which an approach pose is kept clear."
    )
    robot_slope: float = Field(default=0.3, gt=0, le=1.5, description="Radians of slope that it can drive on outdoors.")
    robot_step: float = Field(default=0.12, gt=0, le=2, description="Metres of a step that it can climb outdoors.")
    relay: bool = Field(
        default=False, description="Publish the approach pose of each found answer on `goal_pose`, where Nav2 drives."
    )
    autostart: bool = Field(default=True, description="Whether the nodes configure and activate themselves.")
    has_mapper: bool = Field(
        default=False,
        description="The grounder waits for a mapper to confirm the origin. The launch file sets it.",
    )
    device: str = Field(
        default="auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$", description="`auto`, `cpu`, `cuda` or `cuda:N`."
    )
    method: Literal["fused", "cityvg", "spatial_reasoner"] = Field(
        default="fused",
        description="`fused`: objects, field and VLM. `cityvg`: retrieval and VLM. `spatial_reasoner`: the field.",
    )
    top_k: int = Field(
        default=0, ge=0, le=64, description="Candidates that `cityvg` retrieves for the VLM. 0: 8 outdoors, 4 indoors."
    )
    max_results: int = Field(
        default=0, ge=0, le=255, description="Objects per answer. 0: the one found, or all that tie."
    )
    timeout: float = Field(default=10.0, gt=0, description="Seconds that a goal may take when it sets no timeout.")
    models: ModelsConfig = Field(default_factory=ModelsConfig)
    mapping: MappingConfig = Field(default_factory=MappingConfig)
    capture: CaptureConfig = Field(default_factory=CaptureConfig)
    bag: BagConfig = Field(default_factory=BagConfig)
    cloud: CloudConfig = Field(default_factory=CloudConfig)
    survey: SurveyConfig = Field(default_factory=SurveyConfig)
    lidar: LidarConfig = Field(default_factory=LidarConfig)
    fields: FieldsConfig = Field(default_factory=FieldsConfig)
    adapt: AdaptConfig = Field(default_factory=AdaptConfig)
    parser: ParserConfig = Field(default_factory=ParserConfig)
    vlm: VlmConfig = Field(default_factory=VlmConfig)

    @field_validator("datum", "cameras", mode="before")
    @classmethod
    def _split_list(cls, value: Any) -> Any:
        return value.strip("[]() ").replace(",", " ").split() if isinstance(value, str) else value or ()

    @field_validator("datum")
    @classmethod
    def _check_datum(cls, value: tuple[float, ...]) -> tuple[float, ...]:
        if value and (len(value) != 4 or abs(value[0]) > 90 or abs(value[1]) > 180 or abs(value[3]) > 7):
            raise ValueError("expected latitude and longitude in degrees, altitude in metres, and heading in radians")
        return value

    @field_validator("cameras")
    @classmethod
    def _check_cameras(cls, value: tuple[str, ...]) -> tuple[str, ...]:
        prefixes = tuple(dict.fromkeys(prefix.rstrip("/") for prefix in value if prefix))
        if not all(re.fullmatch(r"/?[A-Za-z_]\w*(/[A-Za-z_]\w*)*", prefix, re.ASCII) for prefix in prefixes):
            raise ValueError("expected topic prefixes, such as [front, /rig/left]")
        return prefixes

    @staticmethod
    def of(settings: Mapping[str, Any], where: str = "settings") -> Config:
        """Make a config from dotted keys such as `mapping.max_depth`, or from nested dictionaries."""
        tree: dict[str, Any] = {}
        for key, value in flatten(settings).items():
            section, _, name = key.partition(".")
            if name and isinstance(tree.setdefault(section, {}), dict):
                tree[section][name] = value
            else:
                tree[key] = value
        try:
            return Config.model_validate(tree)
        except ValidationError as error:
            problem = first_problem(error).replace("Extra inputs are not permitted", "no such setting")
            raise InputError(f"{where}: {problem}") from error

    @staticmethod
    def load(path: Path | None = None, overrides: Mapping[str, Any] | None = None) -> Config:
        settings = _read_settings(path) if path else {}
        try:
            return Config.of({**settings, **(overrides or {})})
        except InputError:
            Config.of(settings, str(path))  # names the file, if the fault is there
            raise


def flatten(tree: Mapping[str, Any]) -> dict[str, Any]:
    flat = {}
    for key, value in tree.items():
        flat.update(
            {f"{key}.{k}": v for k, v in flatten(value).items()} if isinstance(value, dict) else {str(key): value}
        )
    return flat


def describe(section: type[BaseModel] = Config) -> dict[str, tuple[Any, str]]:
    """Return each dotted key with its default and description."""
    keys: dict[str, tuple[Any, str]] = {}
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            keys |= {f"{name}.{key}": entry for key, entry in describe(field.annotation).items()}
        else:
            keys[name] = (field.default, field.description or "")
    return keys


def _read_settings(path: Path) -> dict[str, Any]:
    """Read plain YAML, or the sections for this package's nodes in a ROS parameter file."""
    try:
        tree = yaml.safe_load(read_text(path)) or {}
    except yaml.YAMLError as error:
        raise InputError(f"{path}: not valid YAML: {one_line(error)}") from error
    if not isinstance(tree, dict):
        raise InputError(f"{path}: expected settings as `key: value` lines")
    settings = {}
    for key, value in flatten(tree).items():
        node, marker, name = key.rpartition(".ros__parameters.")
        if name != "use_sim_time" and (not marker or node.endswith(("*", "mapper", "grounder"))):
            settings[name] = value
    return settings
