"""The grid searches, against plain ones on k-d trees."""

import numpy as np
from roadside import STREET, lidar_pose, sweep
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree

from cityvg_ros.mapping.lidar.neighbours import RAGGED, are_ragged, components, first_of_each


def test_components_are_those_of_all_pairs_within_the_link():
    xyz = np.random.default_rng(0).uniform(-4, 4, (3000, 3)).astype(np.float32)
    is_high, pairs = xyz[:, 2] > 1, cKDTree(xyz).query_pairs(0.45, output_type="ndarray")
    crosses = np.not_equal(*is_high[pairs].T)
    count, plain = connected_components(coo_array((np.ones((~crosses).sum()), pairs[~crosses].T), (3000, 3000)))
    labels, touched = components(xyz, 0.45, is_high)
    assert len(set(labels)) == len(set(zip(labels, plain, strict=True))) == count
    assert set(np.flatnonzero(touched >= 0)) == {row for row in pairs[crosses].ravel() if is_high[row]}


def test_ragged_points_are_those_that_the_nearest_rays_tell():
    xyz = sweep(STREET, lidar_pose(0)).xyz
    ranges = np.linalg.norm(xyz, axis=1)
    around = ranges[cKDTree(rays := xyz / ranges[:, None]).query(rays, 3)[1]]
    plain = np.abs(ranges - np.median(around, 1)) > RAGGED
    assert (are_ragged(xyz, xyz) != plain).sum() < 0.05 * plain.sum()


def test_the_first_row_of_each_key_is_kept():
    keys = np.random.default_rng(0).integers(0, 500, 2000) << 42
    assert first_of_each(keys).tolist() == sorted(np.unique(keys, return_index=True)[1])
    assert not len(first_of_each(keys[:0]))
