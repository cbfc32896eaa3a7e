"""Bags, TUM and ScanNet folders, and captures with frames missing."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from recording import (
    BODY_FROM_OPTICAL,
    COLOR_FROM_DEPTH,
    SECOND,
    camera_records,
    cloud,
    compressed_depth,
    image,
    info,
    jpeg,
    millimetres,
    odometry,
    own_depth,
    packed,
    pose,
    tf,
    tf_records,
    write_bag,
)
from replays import FRAMES, assert_same, replayed
from roadside import CAMERA as STREET_CAMERA
from roadside import LIDAR_FROM_CAMERA, RED, STREET, lidar_pose, picture, sweep
from room import CAMERA, THINGS, orbit, write_capture

from cityvg_ros import pipeline
from cityvg_ros.config import Config
from cityvg_ros.errors import InputError
from cityvg_ros.geometry.boxes import bounds_iou
from cityvg_ros.geometry.transforms import invert, quaternion_of
from cityvg_ros.io.sources import open_source
from cityvg_ros.mapping.segmentation.perception import Perception
from cityvg_ros.pipeline.read_map import load_scene

FORMATS = Path(__file__).parents[2] / "../shared/data/formats"
PLAIN = [*camera_records(FRAMES), *tf_records(FRAMES)]
TWO_CAMERAS = [*camera_records(FRAMES[:2]), *camera_records(FRAMES[2:], "/rear", "rear")]
IN_BODY_AXES = [replace(f, world_from_camera=f.world_from_camera @ invert(BODY_FROM_OPTICAL)) for f in FRAMES]


@pytest.mark.parametrize(("storage", "suffix"), [("MCAP", "mcap"), ("SQLITE3", "db3")])
def test_a_bag_is_read_as_a_folder_or_a_file(tmp_path, storage, suffix):
    bag = write_bag(tmp_path / "bag", PLAIN, storage)
    for path in (bag, file := bag / f"bag.{suffix}"):
        assert_same(replayed(path)[0])
    file.write_bytes(file.read_bytes()[:200_000])
    with pytest.raises(InputError, match=f"bag.{suffix}: truncated or corrupt"):
        replayed(file)


def test_a_drivers_topics_are_told_apart(tmp_path):
    records = [*tf_records(FRAMES, "odom"), ("/goal_pose", pose(np.eye(4), 0))]
    for frame in FRAMES:
        stamp, (depth, camera) = frame.stamp_ns, own_depth(frame)
        records += [
            ("/cam/color/image_raw/compressed", packed(*jpeg(frame.color), stamp)),
            ("/cam/infra1/image_raw/zstd", packed(b"", "zstd", stamp)),
            ("/cam/color/camera_info", info(CAMERA, stamp)),
            ("/cam/depth/image_raw/compressedDepth", packed(*compressed_depth(depth), stamp + 10**6, "ir")),
            ("/cam/depth/camera_info", info(camera, stamp, "ir")),
            ("/cam/infra1/image_raw", image(frame.color[..., 0], "mono8", stamp, "ir")),
            ("/cam/depth/color/points", cloud(np.ones((9, 3)), stamp, "ir")),
        ]
    records.append(("/tf_static", tf(9 * SECOND, ("optical", "ir", COLOR_FROM_DEPTH))))
    frames, map_frame, warnings = replayed(write_bag(tmp_path / "bag", records))
    assert_same(frames)
    assert (map_frame, warnings) == ("odom", [])


def test_poses_come_from_a_topic_where_tf_has_none(tmp_path):
    poses = [("/slam/pose", pose(f.world_from_camera, f.stamp_ns)) for f in FRAMES]
    wheels = [("/odom", odometry(f.world_from_camera, f.stamp_ns, "odom", "base")) for f in IN_BODY_AXES]
    mount = ("/tf_static", tf(0, ("base", "optical", BODY_FROM_OPTICAL)))
    bag = write_bag(tmp_path / "bag", [*camera_records(FRAMES), *poses, *wheels, mount])
    with pytest.raises(InputError, match=r"--set bag.pose=TOPIC: /odom, /slam/pose"):
        replayed(bag)
    for topic, fixed in (("/odom", "odom"), ("slam/pose", "map")):
        frames, map_frame, _ = replayed(bag, **{"bag.pose": topic})
        assert_same(frames)
        assert map_frame == fixed


def test_a_bag_that_loops_back_in_time_and_has_a_frame_without_a_pose(tmp_path):
    late = [replace(frame, stamp_ns=10 * frame.stamp_ns) for frame in FRAMES]
    laps = [record for f in [*late, *late] for record in (*camera_records([f]), *tf_records([f]))]
    frames, _, warnings = replayed(write_bag(tmp_path / "bag", laps[:-1], in_order=True))
    assert_same(frames, [*FRAMES, *FRAMES[:2]])
    assert len(warnings) == 1 and warnings[0].startswith("skipped 1 frames: no transform from 'optical'")


@pytest.mark.parametrize(
    ("records", "settings", "cause"),
    [
        ([*PLAIN, *camera_records(FRAMES, "/copy")], {}, "bag.color=TOPIC: /camera/color/image_raw, /copy/"),
        ([*PLAIN, *camera_records(FRAMES, "/rear", "rear")], {}, "no transform from 'rear'"),
        ([*TWO_CAMERAS, ("/camera_pose", pose(np.eye(4), SECOND))], {}, "/camera_pose can pose only one"),
        (PLAIN, {"bag.depth": "/nope"}, "bag.depth is /nope, but .*: /camera/color/image_raw, /camera/depth"),
        (PLAIN, {"map_frame": "site"}, "no transform from 'optical' to map_frame 'site'.*map_frame=map"),
        (tf_records(FRAMES), {}, "neither colour with depth nor clouds"),
        ([r for r in PLAIN if "info" not in r[0]], {}, "no CameraInfo belongs to /camera/color/image_raw"),
        ([*camera_records(FRAMES), *tf_records(FRAMES, "base_link")], {}, "frames above it end at 'base_link'"),
        ([*camera_records(FRAMES), *tf_records(IN_BODY_AXES)], {}, "body frame"),
        (PLAIN, {"mapping.depth_unit": 0.005}, "5 times too large"),
        ([*camera_records(FRAMES), *tf_records([replace(FRAMES[0], stamp_ns=2 * 10**18)])], {}, "clock mismatch"),
    ],
)
def test_a_bag_that_cannot_be_mapped_says_why_and_leaves_no_map(tmp_path, records, settings, cause):
    with pytest.raises(InputError, match=f"bag: .*{cause}"):
        pipeline.map(write_bag(tmp_path / "bag", records), tmp_path / "map", Config.of(settings))
    assert not (tmp_path / "map").exists()


def test_the_second_camera_of_a_bag_brings_its_own_depth(tmp_path):
    rear = [*camera_records(FRAMES[::-1][:1], "/rear", "rear"), *tf_records(FRAMES, child="rear")]
    frames, *_ = replayed(write_bag(tmp_path / "bag", PLAIN + rear), **{"bag.color": "/rear/color/image_raw"})
    assert_same(frames, FRAMES[2:])


@pytest.mark.parametrize("has_tf", [True, False])
def test_every_camera_of_a_bag_is_read(tmp_path, has_tf):
    poses = [*tf_records(FRAMES[:2]), *tf_records(FRAMES[2:], child="rear")]
    if not has_tf:
        poses = [
            (f"/{name}/camera_pose", pose(f.world_from_camera, f.stamp_ns))
            for name, f in zip(("camera", "camera", "rear"), FRAMES, strict=True)
        ]
    spare = [("/top/image", image(FRAMES[0].color, "rgb8", SECOND, "top"))]
    frames, _, warnings = replayed(write_bag(tmp_path / "bag", TWO_CAMERAS + poses + spare))
    assert_same(sorted(frames, key=lambda frame: frame.stamp_ns))
    assert warnings == ["/top/image is not mapped: it has no depth, and there is no LiDAR"]


def test_poses_of_utm_size_keep_their_millimetres(tmp_path):
    far = orbit(3, offset=(691_000.123, 5_334_000.456, 519))
    frames, *_ = replayed(write_bag(tmp_path / "bag", [*camera_records(far), *tf_records(far)]))
    assert_same(frames, far)


def test_bags_become_maps(tmp_path, perception, monkeypatch):
    monkeypatch.setattr(Perception, "of", lambda _: perception)  # the real one, loaded once
    summary = pipeline.map(write_bag(tmp_path / "room", PLAIN), tmp_path / "room.cityvg")
    room = load_scene(tmp_path / "room.cityvg")
    assert (summary.frames, summary.keyframes, room.info.frame) == (3, 3, "map")
    assert bounds_iou(room.bounds, THINGS["red"][0].bounds).max() > 0.6

    records = [("/tf_static", tf(0, ("lidar", "optical", LIDAR_FROM_CAMERA))), ("/camera_info", info(STREET_CAMERA))]
    records += [("/image", image(picture(STREET[:1], lidar_pose(1) @ LIDAR_FROM_CAMERA).color, "rgb8", 2 * SECOND))]
    for x in range(3):
        stamp = (x + 1) * SECOND
        records += [("/velodyne_points", cloud(sweep(STREET[:1], lidar_pose(x), x).xyz, stamp))]
        records += [("/tf", tf(stamp, ("map", "lidar", lidar_pose(x))))]
    pipeline.map(write_bag(tmp_path / "street", records, "SQLITE3"), tmp_path / "street.cityvg")
    (car,) = load_scene(tmp_path / "street.cityvg").objects
    assert (car.label, car.color, car.look is not None) == ("car", RED, True)
    assert bounds_iou(car.bounds, STREET[0].box.bounds) > 0.4
    assert pipeline.info(tmp_path / "street.cityvg")["keyframes"] == 2, "a near view, and one for the field"


def test_bags_are_read_without_ros():
    check = "import sys, cityvg_ros.io.ros.replay, cityvg_ros.pipeline; sys.exit('rclpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


@pytest.mark.skipif(not FORMATS.is_dir(), reason="../shared/data/formats is absent")
def test_every_sample_file_is_mapped(tmp_path):
    paths = [path for path in FORMATS.iterdir() if path.suffix != ".txt"]
    summaries = {path.name: pipeline.map(path, tmp_path / path.stem) for path in paths}
    assert min(summary.points for summary in summaries.values()) > 0
    assert summaries["pointcloud2.cdr"].points == 64_000 and summaries["pointcloud2.cdr"].objects


def write_tum(folder, frames):
    lists = {"rgb": [], "depth": [], "groundtruth": []}
    for name in ("rgb", "depth"):
        (folder / name).mkdir(parents=True)
    for i, frame in enumerate(frames):
        time, matrix = 1305031102.175304 + i, frame.world_from_camera
        for name, pixels, late in (("rgb", frame.color, 0), ("depth", millimetres(5 * frame.depth), 0.011)):
            Image.fromarray(pixels).save(folder / name / f"{i}.png", compress_level=1)
            lists[name].append(f"{time + late:.6f} {name}/{i}.png")
        for offset in (-0.004, 0.006):
            values = (time + offset, *(matrix[:3, 3] + offset), *quaternion_of(matrix))
            lists["groundtruth"].append(" ".join(f"{value:.6f}" for value in values))
    for name, lines in lists.items():
        (folder / f"{name}.txt").write_text("\n".join(["# made up", *lines, ""]), "utf-8-sig", newline="\r\n")
    return folder


def write_scannet(folder, frames):
    for name in ("color", "depth", "pose", "intrinsic"):
        (folder / name).mkdir(parents=True)
    narrower = replace(CAMERA, height=200, cy=CAMERA.cy - 20)
    for name, camera in (("color", CAMERA.resized(1296, 968)), ("depth", narrower)):
        np.savetxt(folder / f"intrinsic/intrinsic_{name}.txt", np.pad(camera.matrix, (0, 1)), "%f")
    for i, frame in zip((2, 10, 11), frames, strict=True):
        Image.fromarray(frame.color).save(folder / f"color/{i}.jpg")
        Image.fromarray(millimetres(frame.depth[20:-20])).save(folder / f"depth/{i}.png")
        np.savetxt(folder / f"pose/{i}.txt", frame.world_from_camera, "%f")
    return folder


def test_a_tum_folder(tmp_path):
    folder = write_tum(tmp_path / "sequence", FRAMES)
    with pytest.raises(InputError, match=r"needs a calibration.txt"):
        open_source(folder)
    (folder / "calibration.txt").write_text("260 260 159.5 119.5")
    assert_same(open_source(folder))
    lines = (folder / "groundtruth.txt").read_text().splitlines()
    (folder / "groundtruth.txt").write_text("\n".join(lines[:-2]))
    (folder / "depth/0.png").unlink()
    assert_same(capture := open_source(folder), FRAMES[1:2])
    assert ["does not exist" in capture.lost[0], "groundtruth.txt has no" in capture.lost[1]] == [True, True]
    (folder / "groundtruth.txt").write_text("1305031102,17 0 0 0 0 0 0 1")
    with pytest.raises(InputError, match=r"groundtruth\.txt: line 1: .*decimal points"):
        open_source(folder)


def test_the_benchmarks_kinects_are_known_by_name(tmp_path):
    frame = FRAMES[0]
    large = replace(frame, color=frame.color.repeat(2, 0).repeat(2, 1), camera=CAMERA.resized(640, 480))
    assert (
        open_source(write_tum(tmp_path / "rgbd_dataset_freiburg3_cabinet", [large])).entries[0].image.camera.fx == 535.4
    )


def test_a_scannet_folder_with_resized_colour_and_lost_poses(tmp_path):
    folder = write_scannet(tmp_path, FRAMES)
    assert_same(open_source(folder))
    (folder / "pose/10.txt").write_text("-inf -inf -inf -inf\n" * 4)
    assert_same(open_source(folder), FRAMES[::2])
    (folder / "pose/2.txt").write_text("-1.#INF -1.#INF -1.#INF -1.#INF\n" * 4)
    (folder / "color/11.jpg").unlink()
    with pytest.raises(InputError, match=r"none of its 3 frames can be used: the pose of frame 'color/2.jpg'"):
        open_source(folder)


def test_lost_frames_are_counted_and_the_rest_is_mapped(tmp_path, perception, monkeypatch, caplog):
    monkeypatch.setattr(Perception, "of", lambda _: perception)
    path = write_capture(tmp_path, FRAMES)
    document = json.loads(path.read_text())
    document["frames"][1]["transform_matrix"][0][2:] = float("-inf"), None
    path.write_text(json.dumps(document))
    (tmp_path / "0.png").unlink()
    with pytest.raises(InputError, match=r"2 of its 3 frames cannot be used: frame '0\.png'.*skip_limit=1"):
        pipeline.map(path, tmp_path / "map")
    assert not (tmp_path / "map").exists()
    assert pipeline.map(path, tmp_path / "map", Config.of({"mapping.skip_limit": 1})).keyframes == 1
    assert "skipped 2 of 3 frames: frame '0.png' lists '0.png', which does not exist" in caplog.text
