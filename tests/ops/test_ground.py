"""Ground removal on ray-cast scans, where each point's height above the terrain is known."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.transform import Rotation

from experiments.benchmarks import ground as ground_benchmark
from ops.errors import InputError
from ops.ground import Ground

BEAMS = {64: (-25, 2, 64), 32: (-30, 10, 32), 16: (-15, 15, 16)}  # Elevations, for np.linspace.
RAMP_START = 6.0


def compute_box_ranges(rays, low, high):
    with np.errstate(divide="ignore", invalid="ignore"):
        near, far = np.sort([low / rays, high / rays], axis=0)
    entry = near.max(axis=1)
    return np.where((entry < far.min(axis=1)) & (entry > 0), entry, np.inf)


@functools.cache
def cast_scan(beam_count=64, sensor_height=1.723, slope=0.0, tilt=0.0):
    """Boxes on flat ground that becomes a ramp in +x. Returns the points and their heights."""
    rng = np.random.default_rng(0)
    elevations = np.radians(np.linspace(*BEAMS[beam_count]))[:, None]
    directions = np.cos(elevations) * np.exp(2j * np.pi * np.arange(600) / 600)
    sensor_rays = np.c_[
        directions.real.ravel(), directions.imag.ravel(), np.sin(elevations).repeat(600)
    ]
    rays = Rotation.from_euler("yx", [tilt, tilt / 3], degrees=True).apply(sensor_rays)

    def compute_terrain_z(x):
        return slope * np.maximum(x - RAMP_START, 0) - sensor_height

    flat_hits = -sensor_height / rays[:, 2]
    ramp_hits = (-sensor_height - slope * RAMP_START) / (rays[:, 2] - slope * rays[:, 0])
    ranges = np.minimum(
        np.where((flat_hits > 0) & (flat_hits * rays[:, 0] <= RAMP_START), flat_hits, np.inf),
        np.where((ramp_hits > 0) & (ramp_hits * rays[:, 0] > RAMP_START), ramp_hits, np.inf),
    )
    for position in rng.uniform(6, 28, 25) * np.exp(1j * rng.uniform(0, 7, 25)):
        centre = np.array([position.real, position.imag, compute_terrain_z(position.real)])
        size = rng.uniform((0.2, 0.2, 1), (2, 2, 2.5))
        ranges = np.minimum(ranges, compute_box_ranges(rays, centre - size, centre + size))
    rays, sensor_rays, ranges = (array[ranges < 30] for array in (rays, sensor_rays, ranges))
    heights = ranges * rays[:, 2] - compute_terrain_z(ranges * rays[:, 0])
    return (sensor_rays * rng.normal(ranges, 0.02)[:, None]).astype("f4"), heights


def assert_separated(above_mask, heights):
    assert above_mask[heights < 0.01].mean() < 0.03
    assert above_mask[heights > 0.35].mean() > 0.96


@pytest.mark.parametrize("beam_count", BEAMS)
@pytest.mark.parametrize(
    "scene",
    [
        {},
        {"slope": 0.2},
        {"slope": -0.12},
        {"tilt": 15},
        {"sensor_height": 0.5},
        {"sensor_height": 3.0},
    ],
    ids=str,
)
def test_above_separates_obstacles_at_an_unknown_sensor_pose(beam_count, scene):
    points, heights = cast_scan(beam_count, **scene)
    assert_separated(Ground().above(points), heights)


def test_above_follows_an_embankment():
    points, heights = cast_scan(slope=0.55)
    assert Ground().above(points)[heights < 0.01].mean() < 0.05


def test_above_ignores_reflections_and_the_vehicles_roof(rng):
    points, heights = cast_scan(sensor_height=3.0)
    roof = rng.uniform((-6, -1.25, -0.5), (3, 1.25, -0.49), (9000, 3))
    reflections = points[heights < 0.01][::200] * 1.4
    above_mask = Ground(3.0).above(np.r_[points, roof, reflections])
    assert_separated(above_mask[: len(points)], heights)
    assert not above_mask[-len(reflections) :].any()


def test_above_uses_sensor_height_where_no_ground_is_visible():
    pole = np.array([[5, 0, -1.95], [5, 0, -1.7], [5, 0, -0.95], [5, 0, -0.7]])
    assert Ground(2.0).above(pole).tolist() == [False, True, True, True]
    assert Ground(1.0).above(pole).tolist() == [False, False, False, True]


@given(st.integers(0, 99), st.sampled_from([np.nan, np.inf, -np.inf, 1e300, 0.0]))
def test_above_is_invariant_to_order_and_missing_returns(seed, missing_value):
    points = cast_scan(16)[0].round(2).astype("f8")  # Rounded, so that lowest points tie.
    expected = np.r_[Ground().above(points), np.zeros(50, bool)]
    order = np.random.default_rng(seed).permutation(len(expected))
    padded = np.r_[points, np.full((50, 3), missing_value)]
    np.testing.assert_array_equal(Ground().above(padded[order]), expected[order])


@given(arrays(np.float32, st.tuples(st.integers(0, 40), st.integers(3, 5))))
def test_above_accepts_any_floats(points):
    above_mask = Ground().above(points)
    assert above_mask.shape == (len(points),) and above_mask.dtype == bool
    assert np.isfinite(points[above_mask, :3]).all()


@pytest.mark.parametrize("points", [[], np.empty((0, 3))])
def test_above_returns_an_empty_mask_for_an_empty_scan(points):
    assert Ground().above(points).tolist() == []


def test_ground_names_invalid_arguments():
    with pytest.raises(InputError, match=r"`points`.*\[5, 2\]"):
        Ground().above(np.ones((5, 2)))
    with pytest.raises(InputError, match="`sensor_height`"):
        Ground(np.nan)


def test_above_reaches_f1_on_held_out_semantickitti_sequences(real_data):
    scans = ground_benchmark.read_held_out_scans(real_data / "semantickitti")
    assert ground_benchmark.score_ground(ground_benchmark.segment_ground, scans)["F1"] > 0.97
