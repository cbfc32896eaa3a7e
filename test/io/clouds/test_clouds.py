import ctypes
import struct
from pathlib import Path
from types import SimpleNamespace

import laspy
import lazrs
import lzf
import numpy as np
import pyproj
import pytest
from laspy.vlrs import known
from plyfile import PlyData, PlyElement

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.crs import WGS84, reproject, utm_zone, world_from_map
from cityvg_ros.io.clouds.cloud import open_cloud, read_instances
from cityvg_ros.io.ros.messages import decode_cloud
from cityvg_ros.scene.model.sensor_data import Points

FORMATS = Path(__file__).parents[3] / "../shared/data/formats"
needs_samples = pytest.mark.skipif(not FORMATS.is_dir(), reason="../shared/data/formats is absent")
FOOT, SURVEY_FOOT = 0.3048, 1200 / 3937
OREGON = np.array([[636000.0, 850000, 400], [636100, 850200, 450]])


def read(path, **options):
    return Points.join(list(open_cloud(path).chunks(**options)))


def write_las(path, xyz, crs=None, keys=None, point_format=7, scale=0.001, **columns):
    las = laspy.create(point_format=3 if keys else point_format)
    las.header.scales, las.header.offsets = np.array([scale, scale, 0.001]), np.floor(xyz[0])
    if crs:
        las.header.add_crs(pyproj.CRS(crs))
    if keys:
        directory, doubles = known.GeoKeyDirectoryVlr(), known.GeoDoubleParamsVlr()
        directory.geo_keys = []
        for key, value in keys.items():
            place = (34736, 1, len(doubles.doubles)) if isinstance(value, float) else (0, 1, value)
            directory.geo_keys.append(known.GeoKeyEntryStruct(key, *place))
            doubles.doubles += [ctypes.c_double(value)] * isinstance(value, float)
        directory.geo_keys_header.number_of_keys = len(keys)
        las.vlrs += [directory, doubles]
    if "instance_id" in columns:
        las.add_extra_dim(laspy.ExtraBytesParams("instance_id", np.int32))
    las.x, las.y, las.z = xyz.T
    for name, column in columns.items():
        las[name] = np.asarray(column)
    las.write(path)
    return path


def rechunk(path, cuts):
    """Compress again in chunks of varying size, as COPC does."""
    las, data = laspy.read(path), path.read_bytes()
    fixed, varying = (lazrs.LazVlr.new_for_compression(las.point_format.id, 0, varies) for varies in (False, True))
    with path.open("wb") as file:
        file.write(data[: las.header.offset_to_point_data].replace(fixed.record_data(), varying.record_data()))
        compressor = lazrs.LasZipCompressor(file, varying)
        compressor.compress_chunks([part.tobytes() for part in np.split(las.points.array, cuts)])
        compressor.done()


def table(**columns):
    return np.rec.fromarrays([np.asarray(column) for column in columns.values()], names=list(columns))


def line(count, **columns):
    return table(**dict.fromkeys("xyz", np.arange(count, dtype="f4")), **columns)


def write_ply(path, rows, **options):
    faces = np.array([([0, 0, 0],)], [("vertex_indices", "i4", 3)])
    PlyData([PlyElement.describe(rows, "vertex"), PlyElement.describe(faces, "face")], **options).write(path)
    return path


def write_pcd(path, rows, encoding, padding=None):
    """`padding` gives the bytes that follow each field, which PCL stores only in binary files."""
    names = rows.dtype.names
    fields = []
    for name, pad in zip(names, padding or [0] * len(names), strict=True):
        fields += [(name, rows[name].itemsize, rows[name].dtype.kind.upper(), 1)] + [("_", 1, "U", pad)] * bool(padding)
    header = zip(("FIELDS", "SIZE", "TYPE", "COUNT"), zip(*fields, strict=True), strict=True)
    head = "# .PCD v0.7\nVERSION 0.7\n" + "".join(f"{key} {' '.join(map(str, words))}\n" for key, words in header)
    head += f"WIDTH {len(rows)}\nHEIGHT 1\nPOINTS {len(rows)}\nDATA {encoding}\n"
    if encoding == "ascii":
        body = "".join(" ".join(map(repr, row)) + "\n" for row in rows.tolist()).encode()
    elif encoding == "binary":
        body = rows.astype(padded(rows.dtype, padding or [0] * len(names))).tobytes()
    else:
        plain = b"".join(rows[name].tobytes() for name in names)
        packed = lzf.compress(plain, 2 * len(plain) + 16)
        body = struct.pack("<II", len(packed), len(plain)) + packed
    path.write_bytes(head.encode() + body)
    return path


def padded(dtype, padding):
    ends = np.cumsum([0, *(dtype[name].itemsize + pad for name, pad in zip(dtype.names, padding, strict=True))])
    formats = [dtype[name] for name in dtype.names]
    return np.dtype({"names": dtype.names, "formats": formats, "offsets": ends[:-1].tolist(), "itemsize": ends[-1]})


def message(rows, padding, height=1, row_padding=0, big=False):
    dtype = padded(rows.dtype.newbyteorder(">" if big else "<"), padding)
    data = b"".join(part.astype(dtype).tobytes() + bytes(row_padding) for part in np.split(rows, height))
    codes = ["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"]
    fields = [
        SimpleNamespace(name=name, offset=offset, datatype=codes.index(kind.str[1:]) + 1, count=1)
        for name, (kind, offset) in dtype.fields.items()
    ]
    shape = {"height": height, "width": len(rows) // height, "row_step": len(data) // height}
    return SimpleNamespace(**shape, point_step=dtype.itemsize, fields=fields, data=data, is_bigendian=big)


def random_rows(rng, count=60):
    """Fields in any order and of any type, and the points that they hold."""
    xyz = rng.uniform(-90, 90, (count, 3)).astype(rng.choice(["f4", "f8"]))
    xyz[rng.choice(count, 5), rng.choice(3, 5)] = rng.choice([np.nan, np.inf], 5)
    color, intensity = rng.integers(0, 256, (count, 3), "u1"), rng.integers(0, 100, count)
    bits = (color.astype("u4") << np.array([16, 8, 0], "u4")).sum(1, dtype="u4")
    spellings = [
        {},
        {"rgb": bits.view("f4")},
        {"rgba": bits | 0xFF000000},
        dict(zip("rgb", color.T, strict=True)),
        dict(zip(("red", "green", "blue"), color.T.astype("u2") * 257, strict=True)),
        dict(zip(("Red", "Green", "Blue"), color.T.astype("u2"), strict=True)),
        dict(zip(("diffuse_red", "diffuse_green", "diffuse_blue"), color.T.astype("f4") / 255, strict=True)),
    ]
    channels = spellings[rng.integers(len(spellings))]
    columns = dict(zip("xyz", xyz.T, strict=True)) | channels | {"ring": intensity.astype("u2")}
    columns["intensity"] = intensity.astype(rng.choice(["u1", "i2", "u4", "f4", "f8"]))
    rows = table(**{str(name): columns[name] for name in rng.permutation(list(columns))})
    return rows, Points(xyz, color if channels else None, intensity)[np.isfinite(xyz).all(1)]


def assert_same(points, expected):
    assert points.columns.keys() == expected.columns.keys()
    assert (points.xyz.dtype, points.intensity.dtype) == (np.float64, np.float32)
    for name, column in expected.columns.items():
        np.testing.assert_allclose(points.columns[name], column, rtol=1e-7, err_msg=name)


@pytest.mark.parametrize("seed", range(30))
def test_any_layout_gives_the_same_points(tmp_path, seed):
    rng = np.random.default_rng(seed)
    rows, expected = random_rows(rng)
    padding, size = rng.integers(0, 6, len(rows.dtype)).tolist(), int(rng.choice([7, 60, 1000]))
    for encoding in ("ascii", "binary", "binary_compressed"):
        assert_same(read(write_pcd(tmp_path / "a.pcd", rows, encoding, padding), size=size), expected)
    for options in ({"text": True}, {"byte_order": "<"}, {"byte_order": ">"}):
        assert_same(read(write_ply(tmp_path / "a.ply", rows, **options), size=size), expected)
    for big in (False, True):
        assert_same(decode_cloud(message(rows, padding, rng.choice([1, 4]), rng.integers(9), big)), expected)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"width": 2**20}, "cannot have point_step"),
        ({"point_step": 8}, "does not fit"),
        ({"fields": []}, "no fields x, y and z"),
        ({"fields": [SimpleNamespace(name=axis, offset=0, datatype=0) for axis in "xyz"]}, "unknown datatype"),
    ],
)
def test_a_message_that_contradicts_itself_is_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        decode_cloud(SimpleNamespace(**vars(message(line(4), [0] * 3)) | change))


def test_an_empty_message_has_no_points():
    assert len(decode_cloud(message(line(0), [0] * 3))) == 0


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
@pytest.mark.parametrize("point_format", [1, 3, 6, 7, 8, 9, 10])
def test_a_survey_keeps_its_columns_and_drops_noise(tmp_path, name, point_format):
    columns = {
        "classification": [2, 7, 5, 18, 6, 6],
        "withheld": [0, 0, 0, 0, 1, 0],
        "return_number": [1, 1, 1, 1, 1, 2],
        "number_of_returns": [1, 1, 2, 1, 1, 2],
        "intensity": range(6),
        "instance_id": [-1, 1, 2, 3, 4, 5],
    }
    points = read(write_las(tmp_path / name, np.ones((6, 3)), point_format=point_format, **columns))
    assert points.classes.tolist() == [2, 5, 6]
    assert points.split.tolist() == [False, True, False]
    assert points.intensity.tolist() == [0, 2, 5]
    assert points.instances.tolist() == [-1, 2, 5]
    assert points.color is None


def test_blank_columns_are_absent(tmp_path):
    points = read(write_las(tmp_path / "a.las", OREGON, classification=[0, 1], number_of_returns=[1, 1]))
    assert list(points.columns) == ["xyz", "intensity"]


@pytest.mark.parametrize("name", ["a.las", "a.laz", "a.copc.laz"])
def test_a_dark_chunk_of_16_bit_colour_stays_dark(tmp_path, name):
    red = np.repeat([0, 200, 200 * 256], 40_000)
    path = write_las(tmp_path / name, np.zeros((len(red), 3)), red=red)
    if "copc" in name:
        rechunk(path, [49_999, 70_000, 100_001])
    assert [set(points.color[:, 0]) for points in open_cloud(path).chunks(size=40_000)] == [{0}, {0}, {200}]


@pytest.mark.parametrize(
    ("given", "crs", "scale"),
    [
        ({}, "", (1, 1, 1)),
        ({"crs": "EPSG:2994"}, "EPSG:2993", (FOOT, FOOT, FOOT)),
        ({"crs": "EPSG:2994+5703"}, "EPSG:2993", (FOOT, FOOT, 1)),
        ({"crs": "EPSG:2991+6360"}, "EPSG:2991", (1, 1, SURVEY_FOOT)),
        ({"crs": 'LOCAL_CS["site",LOCAL_DATUM["site",0],UNIT["foot",0.3048]]'}, "", (FOOT, FOOT, FOOT)),
        ({"keys": {1024: 1, 3072: 2994, 4099: 9001}}, "EPSG:2993", (FOOT, FOOT, 1)),
        ({"keys": {1024: 1, 3072: 2993, 4096: 6360}}, "EPSG:2993", (1, 1, SURVEY_FOOT)),
        ({"keys": {1024: 1, 3072: 26910, 3076: 9002}}, "EPSG:26910", (FOOT, FOOT, FOOT)),
        ({"keys": {3076: 9003}}, "", (SURVEY_FOOT,) * 3),
        ({"keys": {1024: 1, 2048: 4269, 3072: 32767, 3076: 9002}}, "", (FOOT, FOOT, FOOT)),
        ({"keys": {1024: 1, 2048: 4269, 3072: 32767, 3074: 16010}}, "EPSG:26910", (1, 1, 1)),
        (
            {
                "keys": {1024: 1, 2048: 4152, 3072: 32767, 3075: 8, 3076: 9002, 3078: 43.0, 3079: 45.5}
                | {3084: -120.5, 3085: 41.75, 3086: 400000 / FOOT, 3087: 0.0}
            },
            "EPSG:2993",
            (FOOT, FOOT, FOOT),
        ),
    ],
)
def test_projected_coordinates_come_out_in_metres(tmp_path, given, crs, scale):
    path = write_las(tmp_path / "a.las", OREGON, **given)
    assert open_cloud(path).crs == crs
    np.testing.assert_allclose(read(path).xyz, OREGON * scale, rtol=1e-12)


@pytest.mark.parametrize("code", [2263, 2903, 2227, 2314, 6420])
def test_the_metric_crs_is_the_same_place(tmp_path, code):
    path = write_las(tmp_path / "a.las", OREGON, f"EPSG:{code}")
    there = reproject(OREGON[:, :2], f"EPSG:{code}", open_cloud(path).crs)
    np.testing.assert_allclose(read(path).xyz[:, :2], there, atol=1e-3)


def test_files_in_degrees_feet_and_earth_centred_metres_meet(tmp_path):
    degrees = np.column_stack([reproject(OREGON[:, :2], "EPSG:2994", WGS84), OREGON[:, 2] * FOOT])
    expected = read(write_las(tmp_path / "feet.las", OREGON, "EPSG:2994"), crs="EPSG:32610").xyz
    for path in (
        write_las(tmp_path / "a.las", degrees, WGS84, scale=1e-8),
        write_las(tmp_path / "b.las", degrees, keys={1024: 2, 2048: 4326}, scale=1e-8),
        write_las(tmp_path / "c.las", reproject(degrees, "EPSG:4979", "EPSG:4978"), "EPSG:4978"),
    ):
        assert open_cloud(path).crs == "EPSG:32610"
        np.testing.assert_allclose(read(path).xyz, expected, atol=0.01)


def test_utm_zones():
    zones = [utm_zone(*place) for place in [(44, -123), (-33.9, 151.2), (0, 180), (1, 179.9)]]
    assert zones == ["EPSG:32610", "EPSG:32756", "EPSG:32601", "EPSG:32660"]
    with pytest.raises(InputError, match="not degrees"):
        utm_zone(850000, 636000)


@pytest.mark.parametrize("heading", [0, np.pi / 2, -2])
def test_the_datum_allows_for_grid_convergence(heading):
    matrix = world_from_map((60, 11.9, 30, heading), "EPSG:32632")
    convergence = np.radians(pyproj.Proj("EPSG:32632").get_factors(11.9, 60).meridian_convergence)
    assert np.arctan2(matrix[1, 0], matrix[0, 0]) == pytest.approx(heading + convergence, abs=1e-4)
    np.testing.assert_allclose(matrix[:3, 3], [*pyproj.Proj("EPSG:32632")(11.9, 60), 30])
    with pytest.raises(InputError, match="datum"):
        world_from_map((123, 44, 0, 0), "EPSG:32632")


def test_class_numbers_are_sensat_urbans_only_in_its_files(tmp_path):
    rows = line(4, **{"class": np.array([0, 2, 7, 9], "u1")})
    assert read(write_ply(tmp_path / "cambridge_block_2.ply", rows)).classes.tolist() == [2, 6, 11, 64]
    assert read(write_ply(tmp_path / "a.ply", rows, comments=["SensatUrban"])).classes.tolist() == [2, 6, 11, 64]
    assert read(write_ply(tmp_path / "a.ply", rows)).classes is None
    rows = line(3, scalar_Classification=np.array([2, 7, 6], "f4"), object_id=np.array([np.nan, 1, 8]))
    points = read(write_ply(tmp_path / "a.ply", rows))
    assert (points.classes.tolist(), points.instances.tolist()) == ([2, 6], [-1, 8])


@pytest.mark.parametrize("text", [False, True])
def test_vertices_need_not_come_first(tmp_path, text):
    elements = [PlyElement.describe(table(f=[1.5, 2.5]), "camera"), PlyElement.describe(line(3), "vertex")]
    PlyData(elements, text=text).write(tmp_path / "a.ply")
    assert read(tmp_path / "a.ply").xyz[:, 0].tolist() == [0, 1, 2]


def test_a_sidecar_stays_in_step_when_points_are_dropped(tmp_path):
    rows = line(5)
    rows["x"][1] = np.nan
    np.save(tmp_path / "a.instances.npy", np.array([4, 4, -1, 7, 7]))
    assert read(write_ply(tmp_path / "a.ply", rows), size=2).instances.tolist() == [4, -1, 7, 7]


def test_overlapping_masks_go_to_the_higher_score(tmp_path):
    (tmp_path / "pred_mask").mkdir()
    for number, mask in enumerate([[1, 1, 0, 0, 0], [0, 1, 1, 0, 0], [0, 0, 1, 1, 0]]):
        np.savetxt(tmp_path / f"pred_mask/a_{number}.txt", mask, fmt="%d")
    listing = "pred_mask/a_0.txt 5 0.4\npred_mask/a_1.txt 14 0.9\npred_mask/a_2.txt street_light 0.5\n"
    (tmp_path / "a.instances.txt").write_text(listing)
    path = write_ply(tmp_path / "a.ply", line(5))
    assert read(path).instances.tolist() == [0, 1, 1, 2, -1]
    assert open_cloud(path).instance_scores == {0: 0.4, 1: 0.9, 2: 0.5}
    assert open_cloud(path).instance_labels == {2: "street light"}
    (tmp_path / "a.instances.txt").write_text("# classes: stpls3d\n" + listing)
    assert open_cloud(path).instance_labels == {0: "car", 1: "fence", 2: "street light"}


@pytest.mark.parametrize("ids", [np.zeros(4, int), np.zeros((2, 3), int), np.full(6, 0.5), np.array([{}] * 6)])
def test_bad_instance_ids_are_refused(tmp_path, ids):
    np.save(tmp_path / "a.npy", ids)
    with pytest.raises(InputError, match=r"a\.npy: "):
        read_instances(tmp_path / "a.npy", 6)


@pytest.mark.parametrize(
    ("listing", "cause"), [("", "no masks"), ("m.txt 3", "line 1"), ("m.txt 3 0.5", r"m\.txt: No such file")]
)
def test_bad_mask_lists_are_refused(tmp_path, listing, cause):
    (tmp_path / "a.txt").write_text(listing)
    with pytest.raises(InputError, match=cause):
        read_instances(tmp_path / "a.txt", 6)


@pytest.fixture(params=["las", "laz", "text.ply", "binary.ply", "ascii.pcd", "binary.pcd", "binary_compressed.pcd"])
def sample(request, tmp_path):
    path, xyz = tmp_path / f"a.{request.param}", np.random.default_rng(0).uniform(0, 99, (321, 3))
    rows = table(**dict(zip("xyz", xyz.T, strict=True)))
    if path.suffix == ".ply":
        return write_ply(path, rows, text="text" in path.name)
    return write_pcd(path, rows, path.suffixes[0][1:]) if path.suffix == ".pcd" else write_las(path, xyz)


def assert_refused(path):
    with pytest.raises(InputError) as caught:
        read(path)
    assert str(caught.value).startswith(f"{path}: ")
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("share", [0, 0.002, 0.02, 0.5, 0.95])
def test_a_truncated_file_is_refused(sample, share):
    data = sample.read_bytes()
    sample.write_bytes(data[: int(share * len(data))])
    assert_refused(sample)


@pytest.mark.parametrize("count", [0, 322, 400, 2**60])
def test_a_wrong_count_is_refused(sample, count):
    data = bytearray(sample.read_bytes())
    if data.startswith(b"LASF"):
        struct.pack_into("<Q", data, 247, count)
    for keyword in (b"vertex", b"POINTS"):
        data = data.replace(keyword + b" 321", b"%s %d" % (keyword, count))
    sample.write_bytes(data)
    assert_refused(sample)


def test_a_compressed_layer_of_absurd_size_is_refused_unread(tmp_path):
    path = write_las(tmp_path / "a.laz", OREGON)
    header, data = laspy.read(path).header, bytearray(path.read_bytes())
    struct.pack_into("<I", data, header.offset_to_point_data + 8 + header.point_format.size + 4, 2**32 - 1)
    path.write_bytes(data)
    with pytest.raises(InputError, match="impossible size"):
        open_cloud(path)


def test_damage_gives_points_or_an_input_error(sample):
    rng, original = np.random.default_rng(1), np.fromfile(sample, "u1")
    for _ in range(60):
        data = original.copy()
        data[rng.integers(0, rng.choice([500, len(data)]), 3)] = rng.integers(0, 256, 3)
        data.tofile(sample)
        try:
            assert np.isfinite(read(sample).xyz).all()
        except InputError as error:
            assert str(error).startswith(f"{sample}: ")


@needs_samples
def test_one_survey_in_several_formats():
    plain, copc = read(FORMATS / "extrabytes.las"), read(FORMATS / "simple.copc.laz", size=100)
    pcd = read(FORMATS / "autzen-utm.pcd")
    for name in ("color", "intensity", "split", "classes"):
        assert len({int(points.columns[name].sum()) for points in (plain, copc, pcd)}) == 1


@needs_samples
def test_every_sample_file_is_read():
    paths = [path for path in FORMATS.iterdir() if path.suffix not in (".txt", ".cdr")]
    counts = {path.name: len(read(path)) for path in paths}
    assert min(counts.values()) > 0
    assert counts["table_scene_mug_stereo_textured.pcd"] == 209_280


@needs_samples
def test_a_recorded_message():
    serialization, messages = pytest.importorskip("rclpy.serialization"), pytest.importorskip("sensor_msgs.msg")
    cloud = serialization.deserialize_message((FORMATS / "pointcloud2.cdr").read_bytes(), messages.PointCloud2)
    points = decode_cloud(cloud)
    assert (len(points), cloud.point_step) == (64_000, 26)
    assert points.xyz[777].tolist() == list(struct.unpack_from("<fff", cloud.data, 777 * 26))
