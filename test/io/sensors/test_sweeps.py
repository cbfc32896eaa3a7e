"""A simulated LiDAR's sweeps as drivers and odometry send them: in other frames, skewed, sparse, tilted or indoors."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from lidar_maps import TENTH, found, objects, write_pcd
from recording import SECOND, STORE, cloud, header, make, odometry, pose, tf, write_bag
from roadside import MOUNT, STREET, Thing, cast, lidar_pose, moved, sweep
from rosbags.typesys import get_types_from_msg
from scipy.spatial.transform import Rotation

from cityvg_ros import pipeline
from cityvg_ros.config import Config, LidarConfig
from cityvg_ros.errors import InputError
from cityvg_ros.geometry.transforms import apply, invert, rigid
from cityvg_ros.io.ros.bag import Bag
from cityvg_ros.io.ros.cdr import deserialize
from cityvg_ros.io.ros.replay import Replay
from cityvg_ros.io.sensors.deskew import point_times
from cityvg_ros.io.sensors.level_checks import find_tilt
from cityvg_ros.mapping.lidar.accumulation import SweepAccumulator
from cityvg_ros.mapping.lidar.mapper import LidarMapper
from cityvg_ros.pipeline.read_map import load_scene
from cityvg_ros.scene.model.sensor_data import Points
from cityvg_ros.scene.storage.database import MapFile

START = 1_700_000_000 * SECOND
HERE = lidar_pose(0)
XYZ = sweep(STREET, HERE).xyz
WORLD = apply(HERE, XYZ)
SECONDS = np.linspace(0, 0.1, len(XYZ))  # the points are in the order of their azimuth
BASE_FROM_LIDAR = rigid((0.6, 0, MOUNT), (0, 0, 0, 1))
# The name and type of each driver's field, its values from a stamp and seconds, and the stamp's time in the sweep.
DRIVERS = {
    "velodyne": ("time", "<f4", lambda stamp, seconds: seconds, 0),
    "velodyne stamped at the end": ("time", "<f4", lambda stamp, seconds: seconds - 0.1, TENTH),
    "ouster": ("t", "<u4", lambda stamp, seconds: seconds * 1e9, 0),
    "hesai": ("timestamp", "<f8", lambda stamp, seconds: stamp / 1e9 + seconds, 0),
    "hesai on its own clock": ("timestamp", "<f8", lambda stamp, seconds: 3484 + seconds, 0),
    "livox": ("timestamp", "<f8", lambda stamp, seconds: stamp + seconds * 1e9, 0),
}


@pytest.fixture
def file(tmp_path):
    with closing(MapFile(tmp_path / "map")) as opened:
        yield opened


def turned(axes, degrees):
    return rigid((0, 0, 0), Rotation.from_euler(axes, degrees, degrees=True).as_quat())


def read(path, records):
    with closing(Bag(write_bag(path / "bag", records))) as bag:
        replay = Replay(bag, Config())
        replay.rehearse()
        return list(replay.play().readings())


def miss(reading, truth=WORLD):
    """The most metres by which a point is off."""
    return np.linalg.norm(apply(reading[1], reading[0].xyz) - truth, axis=1).max()


def timed(xyz, stamp, name, kind, times, frame="lidar"):
    message = cloud(xyz, stamp, frame)
    rows, times = message.data.reshape(len(xyz), 32), times.astype(kind)
    rows[:, 16 : 16 + times.itemsize] = times[:, None].view(np.uint8)
    message.fields.append(make("sensor_msgs/PointField", name, 16, {"<u4": 6, "<f4": 7, "<f8": 8}[kind], 1))
    return message


def swerving(seconds):
    """The pose of a LiDAR that goes at 8 m/s and turns at 1 rad/s."""
    return lidar_pose(-8 * seconds, yaw=seconds)


def skewed(start):
    at = start + SECONDS
    offsets = WORLD - np.column_stack([-8 * at, 0 * at, 0 * at + MOUNT])
    return Rotation.from_rotvec(np.outer(-at, (0, 0, 1))).apply(offsets)


def swerves(first, last, step=2):
    """Transforms between two hundredths of a second."""
    return [("/tf", tf(START + n * 10**7, ("map", "lidar", swerving(n / 100)))) for n in range(first, last + 1, step)]


def livox(package, xyz, stamp, frame):
    point = "uint32 offset_time\nfloat32 x\nfloat32 y\nfloat32 z\nuint8 reflectivity\nuint8 tag\nuint8 line"
    scan = (
        "std_msgs/Header header\nuint64 timebase\nuint32 point_num\nuint8 lidar_id\nuint8[3] rsvd\nCustomPoint[] points"
    )
    for name, text in (("CustomPoint", point), ("CustomMsg", scan)):
        STORE.register(get_types_from_msg(text, f"{package}/msg/{name}"))
    points = [
        make(f"{package}/CustomPoint", int(t * 1e9), *p, 20, 0, 0) for t, p in zip(SECONDS[::9], xyz, strict=True)
    ]
    return make(f"{package}/CustomMsg", header(stamp, frame), stamp, len(xyz), 0, np.zeros(3, np.uint8), points)


@pytest.mark.parametrize(
    ("frame", "poses", "metres"),
    [
        (
            "odom",
            lambda base: [("/tf", tf(START, ("odom", "base_link", base), ("base_link", "os_sensor", BASE_FROM_LIDAR)))],
            0.001,
        ),
        (
            "camera_init",
            lambda base: [("/Odometry", odometry(base @ BASE_FROM_LIDAR, START, "camera_init", "body"))],
            0.001,
        ),
        ("map", lambda base: [("/pose", pose(base @ BASE_FROM_LIDAR, START))], 0.001),
        ("map", lambda base: [("/tf", tf(START, ("map", "base_footprint", base)))], 1),
        ("map", lambda base: [], 5),
    ],
)
def test_the_sensor_of_a_sweep_in_the_world_is_found(tmp_path, frame, poses, metres):
    away = rigid((70, -200, 5), (0, 0, 0.6, 0.8))
    sensor, world = away @ HERE, apply(away, WORLD)
    (reading,) = read(tmp_path, [*poses(sensor @ invert(BASE_FROM_LIDAR)), ("/points", cloud(world, START, frame))])
    assert miss(reading, world) < 0.001
    assert np.linalg.norm(reading[1][:3, 3] - sensor[:3, 3]) < metres


def test_the_sensor_of_a_sweep_in_the_robots_frame_is_found(tmp_path):
    links = ("map", "base_link", HERE @ invert(BASE_FROM_LIDAR)), ("base_link", "velodyne", BASE_FROM_LIDAR)
    records = [("/tf", tf(START, *links)), ("/points", cloud(apply(BASE_FROM_LIDAR, XYZ), START, "base_link"))]
    (reading,) = read(tmp_path, records)
    assert miss(reading) < 0.001 and np.allclose(reading[1], HERE)


@pytest.mark.parametrize("driver", DRIVERS)
def test_each_drivers_times_deskew_a_sweep(tmp_path, driver):
    name, kind, values, stamped = DRIVERS[driver]
    message = timed(skewed(0), START + stamped, name, kind, values(START, SECONDS))
    (reading,) = read(tmp_path, [*swerves(0, 12), ("/points", message)])
    assert miss((Points(skewed(0)), swerving(0))) > 3
    assert miss(reading) < 0.02


def test_a_sweep_with_no_pose_at_its_end_keeps_its_velocity(tmp_path):
    (reading,) = read(tmp_path, [*swerves(-10, 0, 10), ("/points", timed(skewed(0), START, "time", "<f4", SECONDS))])
    assert miss(reading) < 0.02


def test_a_loop_closure_during_a_sweep_does_not_bend_it(tmp_path):
    records = [("/points", timed(XYZ, START, "time", "<f4", SECONDS))]
    for n in range(4):
        closure = rigid((0, 1.5 * (n > 1), 0), (0, 0, 0, 1))
        records.append(("/tf", tf(START + n * TENTH // 2, ("map", "odom", closure), ("odom", "lidar", HERE))))
    assert miss(read(tmp_path, records)[0]) < 0.001


@pytest.mark.parametrize("frame", ["lidar", "map"])
def test_sweeps_that_are_deskewed_already_are_left_alone(tmp_path, frame):
    records = swerves(0, 42)
    for n in range(4):
        xyz = WORLD if frame == "map" else apply(invert(swerving(n / 10)), WORLD)
        seconds = (np.arctan2(*apply(invert(swerving(n / 10)), WORLD).T[1::-1]) / (2 * np.pi) % 1) / 10
        records.append(("/points", timed(xyz, START + n * TENTH, "time", "<f4", seconds, frame)))
    assert max(map(miss, read(tmp_path, records))) < 0.001


@pytest.mark.parametrize(
    "times", [np.zeros(9), np.full(9, np.nan), np.linspace(0, 1, 9), (1.7e9 + np.arange(9) * 20).astype("f4")]
)
def test_a_field_that_holds_no_times_is_not_used(times):
    assert point_times({"time": times}, START) is None


@pytest.mark.parametrize(("package", "frame"), [("livox_ros_driver", "livox"), ("livox_ros_driver2", "livox_frame")])
def test_livoxs_own_message_is_read_and_deskewed(tmp_path, package, frame):
    message = livox(package, skewed(0)[::9], START, frame)
    records = [*swerves(0, 12), ("/tf_static", tf(0, ("lidar", frame, np.eye(4)))), ("/livox/lidar", message)]
    (reading,) = read(tmp_path, records)
    assert miss(reading, WORLD[::9]) < 0.02 and (reading[0].intensity == 20).all()
    for length in (10, 1000):
        with pytest.raises(InputError, match="not a whole Livox"):
            deserialize(bytes(STORE.serialize_cdr(message, message.__msgtype__))[:length], message.__msgtype__)


def scattered(things, place, seed, count):
    """The sweep of a LiDAR whose rays never repeat."""
    random = np.random.default_rng(seed)
    up, around = random.uniform(np.radians((-18, 0)), np.radians((13, 360)), (count, 2)).T
    rays = np.column_stack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)])
    ranges = cast(things, place[:3, 3], rays @ place[:3, :3].T, random)[0] + random.normal(0, 0.01, count)
    return Points(rays[ranges < 100] * ranges[ranges < 100, None])


@pytest.mark.parametrize("metres_a_sweep", [0, 0.15])
def test_sparse_sweeps_add_up(file, metres_a_sweep):
    mapper = LidarMapper(file, LidarConfig())
    for step in range(12):
        place = lidar_pose(metres_a_sweep * step, yaw=0.02 * step)
        mapper.integrate(scattered(STREET, place, step, 3500), place, step * TENTH)
    near = [thing for thing in STREET if thing.label != "truck"]
    assert len({found(file, thing).id for thing in near}) == len(near)
    assert len(objects(file)) <= len(STREET) + 1


@pytest.mark.parametrize("metres_a_sweep", [-0.8, 0.3])
def test_a_car_that_passes_a_sparse_lidar_stays_one_car(file, metres_a_sweep):
    mapper = LidarMapper(file, LidarConfig())
    for step in range(10):
        things = moved(STREET[:1], 0, metres_a_sweep * (step - 5))
        mapper.integrate(scattered(things, HERE, step, 20_000), HERE, step * TENTH)
    (car,) = objects(file)
    assert car.label == "car" and np.linalg.norm(car.box.center[:2] - things[0].box.center[:2]) < 1.5


def test_a_spinning_lidars_sweeps_are_not_added_up():
    window = SweepAccumulator(LidarConfig())
    for step in range(5):
        points = sweep(STREET, place := lidar_pose(step / 2, yaw=step / 50), step, beams=16)
        assert len(window.add(points, place, step * TENTH)) == len(points)


def hall(length, width, height):
    """Four walls and a ceiling, around the origin and before the road climbs."""
    walls = [Thing("wall", x, 0, (0.2, width, height)) for x in (-length / 2, length / 2)]
    walls += [Thing("wall", 0, y, (length, 0.2, height)) for y in (-width / 2, width / 2)]
    return [*walls, Slab("slab", 0, 0, (length, width, height))]


class Slab(Thing):
    @property
    def parts(self):
        """Its underside is at its height. Leaves let rays in."""
        return [(self.part((*self.size[:2], 2), self.size[2]), 2 * (self.label == "leaves"))]


CRATES = [Thing("crate", 4, 4, (4.2, 1.7, 1.5)), Thing("sofa", -4, -3.5, (2.2, 0.9, 1.0), 0.4)]
CARS = [replace(STREET[0], x=5), Thing("car", -5, -4.5, (4.4, 1.8, 1.5))]


@pytest.mark.parametrize(
    ("things", "cars", "is_open"),
    [
        (CARS, 2, True),
        (CRATES + hall(19, 15, 2.6), 0, False),
        (CRATES + hall(19, 15, 12), 0, False),
        (CARS + hall(19, 15, 2.3), 2, False),
        ([*CARS, STREET[9], Slab("slab", 0, 0, (18, 200, 4.5))], 2, True),
        ([*CARS, STREET[9], Slab("leaves", 0, 0, (200, 200, 4))], 2, True),
    ],
    ids=["yard", "room", "warehouse", "garage", "bridge", "trees"],
)
def test_indoors_only_a_garage_has_cars(file, things, cars, is_open):
    low = rigid((0, 0, 1.2), (0, 0, 0, 1))
    assert LidarMapper(file, LidarConfig()).integrate(sweep(things, low), low, 0)
    assert len(objects(file, "car")) == cars
    if not is_open:
        assert [thing.label for thing in objects(file)] == ["car" if cars else "object"] * 2
    elif STREET[9] in things:
        assert objects(file, "fence")


def test_a_room_is_told_when_only_its_points_show_where_the_sensor_was(tmp_path):
    low = rigid((2, -1, 0.6), (0, 0, 0, 1))
    world = apply(low, sweep(CRATES + hall(19, 15, 2.6), low).xyz) + np.array((30, 0, 0))
    summary = pipeline.map([write_bag(tmp_path / "bag", [("/points", cloud(world, START, "map"))])], tmp_path / "map")
    assert summary.points == len(world)
    assert {thing.label for thing in load_scene(tmp_path / "map").objects} == {"object"}


@pytest.mark.parametrize(
    ("degrees", "cause"),
    [(12, "the walls are tilted by 1[12]°"), (-90, r"up is \(.*0\d, 1.00, "), (180, "z points down")],
)
def test_a_world_that_is_not_level_is_refused(tmp_path, degrees, cause):
    xyz = sweep([*STREET[:1], replace(STREET[10], y=25)], lidar_pose(-20)).xyz
    records = [("/tf", tf(START, ("map", "lidar", turned("x", degrees)))), ("/points", cloud(xyz, START))]
    with pytest.raises(InputError, match=f"world is not level: .*{cause}"):
        pipeline.map([write_bag(tmp_path / "bag", records)], tmp_path / "map")
    with pytest.raises(InputError, match=f"sweep is not level: .*{cause}"):
        source = write_pcd(tmp_path / "sweep.pcd", apply(turned("x", degrees), xyz))
        pipeline.map([source], tmp_path / "map", Config.of({"lidar.files": "sweep"}))
    assert not (tmp_path / "map").exists()


def test_a_hill_and_a_tilted_mount_are_level():
    hill = XYZ + np.outer(XYZ[:, 1], (0, 0, 0.25))
    assert find_tilt(hill, np.eye(3)) == ""
    for degrees in (30, 90, 180):
        turn = turned("y", degrees)[:3, :3]
        assert find_tilt(XYZ @ turn, turn) == ""


@pytest.mark.parametrize(
    ("posed", "clock", "cause"),
    [(2, START, "3 of its 5 clouds cannot be used: no transform"), (5, 3484 * SECOND, "since it booted")],
)
def test_a_bag_with_most_sweeps_unposed_leaves_the_map_as_it_was(tmp_path, posed, clock, cause):
    pipeline.map([write_pcd(tmp_path / "sweep.pcd", XYZ)], tmp_path / "map")
    before = (tmp_path / "map").read_bytes()
    records = [("/tf", tf(START + n * TENTH, ("map", "lidar", HERE))) for n in range(posed)]
    records += [("/points", cloud(XYZ, clock + n * TENTH)) for n in range(5)]
    with pytest.raises(InputError, match=cause):
        pipeline.map([write_bag(tmp_path / "bag", records)], tmp_path / "map")
    assert (tmp_path / "map").read_bytes() == before
