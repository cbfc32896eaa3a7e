import json
from pathlib import Path

import numpy as np
import osmium
import pytest
import shapely

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.crs import WGS84, reproject
from cityvg_ros.io.geo.landmarks import read_landmarks

AUTZEN = Path(__file__).parents[3] / "../shared/data/autzen/landmarks.geojson"
UTM, ORIGIN = "EPSG:32632", np.array([500_000, 5_300_000])


def feature(geometry, name, **properties):
    return {"type": "Feature", "properties": {"name": name, **properties}, "geometry": geometry.__geo_interface__}


def write(tmp_path, *features, **members):
    path = tmp_path / "places.geojson"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features, **members}))
    return path


def in_degrees(geometry):
    return shapely.transform(geometry, lambda points: reproject(points + ORIGIN, UTM, WGS84))


def street(start, end, y=0):
    return shapely.LineString([(start, y), (end, y)])


@pytest.mark.parametrize("seed", range(5))
def test_an_outline_arrives_in_the_maps_metres_from_any_crs(tmp_path, seed):
    outline = shapely.MultiPoint(np.random.default_rng(seed).uniform(0, 80, (9, 2))).convex_hull
    expected = shapely.transform(outline, lambda points: points + ORIGIN)
    mercator = shapely.transform(expected, lambda points: reproject(points, UTM, "EPSG:3857"))
    for geometry, crs, members in [
        (shapely.force_3d(in_degrees(outline), 7), UTM, {}),
        (in_degrees(outline), UTM, {"crs": {"type": "name", "properties": {"name": "urn:ogc:def:crs:OGC:1.3:CRS84"}}}),
        (mercator, UTM, {"crs": {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::3857"}}}),
        (expected, UTM, {"crs": "local"}),
        (expected, "", {}),
    ]:
        (hall,) = read_landmarks(write(tmp_path, feature(geometry, "Hall"), **members), crs)
        assert hall.shape.hausdorff_distance(expected) < 1e-3


@pytest.mark.parametrize("geometry", [shapely.Point(12.5, 3), shapely.box(1, 2, 4, 3), street(0, 9)])
def test_a_local_map_takes_metres_and_refuses_degrees(tmp_path, geometry):
    (dock,) = read_landmarks(write(tmp_path, feature(geometry, "Dock")), "")
    assert dock.shape.covers(geometry)
    assert dock.is_point == (geometry.geom_type == "Point")
    with pytest.raises(InputError, match=r"places\.geojson: .*set `datum`"):
        read_landmarks(write(tmp_path, feature(in_degrees(geometry), "Dock")), "")


@pytest.mark.parametrize(
    ("tags", "label", "category", "width"),
    [
        ({"highway": "residential"}, "road", "ground", 7),
        ({"highway": "primary", "lanes": 3}, "road", "ground", 10.5),
        ({"highway": "primary", "lanes": "3", "width": "8,5 m"}, "road", "ground", 8.5),
        ({"highway": "footway", "width": "10 ft"}, "path", "ground", 3.048),
        ({"highway": "footway", "width": "narrow"}, "path", "ground", 2.5),
        ({"railway": "rail", "building": None}, "railway", "ground", 4),
        ({"waterway": "river"}, "river", "water", 30),
        ({"label": "street"}, "street", "ground", 7),
        ({"label": "fence", "highway": "primary", "width": 1}, "fence", "structure", 1),
        ({}, "landmark", "object", 2),
    ],
)
def test_tags_give_a_line_its_kind_and_width(tmp_path, tags, label, category, width):
    (line,) = read_landmarks(write(tmp_path, feature(street(0, 100), "A", **tags)), "")
    assert (line.label, line.category) == (label, category)
    assert line.shape.bounds[3] == pytest.approx(width / 2)


def test_names_heights_and_repairs(tmp_path):
    bow_tie = shapely.Polygon([(0, 0), (10, 10), (10, 0), (0, 10)])
    tags = {"building": "yes", "building:levels": 4, "alt_name": "Mill;Old Mill", "name:en": "Mühle", "ref": 7}
    path = write(
        tmp_path,
        feature(bow_tie, " Mühle ", **tags),
        feature(bow_tie, None, building="yes"),
        feature(bow_tie, "Ward 3", boundary="administrative"),
        feature(street(0, 50), "Metro", railway="subway", tunnel="yes"),
        {"type": "Feature", "properties": {"name": "Nowhere"}, "geometry": None},
    )
    (mill,) = read_landmarks(path, "")
    assert (mill.name, mill.aliases, mill.guessed_height) == ("Mühle", ("Mill", "Old Mill", "7"), 12)
    assert mill.shape.is_valid
    assert mill.shape.area == pytest.approx(50)


def test_pieces_that_meet_are_one_landmark(tmp_path):
    road = [feature(street(x, x + 100), "High St", highway="residential", ref=f"B{x}") for x in (0, 200, 100, 900)]
    shops = [feature(shapely.box(x, 20, x + 10, 30), "Spar", building="yes") for x in (0, 10)]
    found = read_landmarks(write(tmp_path, *road, *shops, feature(shapely.Point(5, 25), "Spar", shop="yes")), "")
    assert [(landmark.name, landmark.is_point) for landmark in found] == [("High St", False)] * 2 + [
        ("Spar", False)
    ] * 2
    assert found[0].aliases == ("B0", "B200", "B100")
    assert found[0].shape.covers(street(0, 300))


def osm_elements(sign=1):
    corners = [(0, 0), (40, 0), (40, 40), (0, 40), (10, 10), (20, 10), (20, 20), (10, 20), (70, 0)]
    places = reproject(corners + ORIGIN, UTM, WGS84)

    def tags(**tags):
        return "".join(f'<tag k="{key}" v="{value}"/>' for key, value in tags.items())

    def way(id_, refs, **given):
        return f'<way id="{sign * id_}">' + "".join(f'<nd ref="{sign * r}"/>' for r in refs) + tags(**given) + "</way>"

    named = {9: tags(name="Old Oak", natural="tree")}
    nodes = [
        f'<node id="{sign * i}" lon="{x}" lat="{y}">{named.get(i, "")}</node>' for i, (x, y) in enumerate(places, 1)
    ]
    members = "".join(f'<member type="way" ref="{sign * id_}" role=""/>' for id_ in (1, 2, 3))
    return [
        *nodes,
        way(1, [1, 2, 3]),
        way(2, [1, 4, 3]),
        way(3, [5, 6, 7, 8, 5], name="Pond", natural="water"),
        way(4, [1, 2, 3, 4, 1], name="Ring", highway="service"),
        way(5, [2, 9, 99], name="Cut Lane", highway="service"),
        f'<relation id="{sign}">{members}{tags(type="multipolygon", name="Court", building="yes")}</relation>',
    ]


@pytest.mark.parametrize("form", ["sorted", "unsorted", "drafted", "osm.pbf", "osm.bz2"])
def test_an_osm_extract(tmp_path, form):
    path, elements = tmp_path / "town.osm", osm_elements(-1 if form == "drafted" else 1)
    path.write_text(f'<osm version="0.6">{"".join(elements[:: -1 if form == "unsorted" else 1])}</osm>')
    if "." in form:
        with osmium.SimpleWriter(tmp_path / f"town.{form}") as writer:
            for element in osmium.FileProcessor(path):
                writer.add(element)
        path = tmp_path / f"town.{form}"
    found = {landmark.name: landmark for landmark in read_landmarks(path, UTM)}
    areas = {"Old Oak": 3.06, "Pond": 100, "Ring": 636, "Cut Lane": 132, "Court": 1500}
    assert {name: landmark.shape.area for name, landmark in found.items()} == pytest.approx(areas, rel=0.01)
    assert [found[name].category for name in areas] == ["vegetation", "water", "ground", "ground", "building"]
    with pytest.raises(InputError, match="set `datum`"):
        read_landmarks(path, "")


POINT = feature(shapely.Point(9, 48), "A")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.geojson", [], "not a GeoJSON"),
        ("a.geojson", {"features": [3]}, "feature 0"),
        ("a.geojson", POINT | {"geometry": {"type": "Polygon", "coordinates": [1]}}, "not a valid geometry"),
        ("a.geojson", POINT | {"geometry": {"type": "Point", "coordinates": [float("nan"), 1]}}, "not finite"),
        ("a.geojson", POINT | {"crs": "EPSG:1"}, "unknown coordinate system"),
        ("a.geojson", feature(shapely.Point(44, -123), "A"), "not longitude and latitude"),
        ("a.osm", "<osm", "corrupt"),
        ("a.osm.pbf", "nonsense", "corrupt"),
    ],
)
def test_bad_files_are_refused(tmp_path, name, content, cause):
    (tmp_path / name).write_text(json.dumps(content))
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        read_landmarks(tmp_path / name, UTM)


@pytest.mark.skipif(not AUTZEN.exists(), reason="../shared/data/autzen is absent")
def test_the_landmarks_of_a_real_survey():
    found = read_landmarks(AUTZEN, "EPSG:2993")
    assert [landmark.label for landmark in found] == ["stadium", "road", "road", "river"]
    assert found[0].shape.contains(shapely.Point(194_280, 259_660))
