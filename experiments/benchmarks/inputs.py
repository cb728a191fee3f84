"""The input clouds of the benchmarks, read from the user's files or generated."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from datasets import discovery, reading
from datasets.builders import generated
from datasets.transforms import shapes
from ops import sampling
from ops.errors import InputError

type CloudPair = tuple[np.ndarray, np.ndarray]


def _simulate_scan(sensor_x: float) -> np.ndarray:
    """Casts 64 beams at flat ground and vertical cylinders, from `sensor_x` metres along a road."""
    rng = np.random.default_rng(0)
    centres = rng.uniform((-50, 4), (50, 40), (90, 2))
    centres[:, 1] *= rng.choice([-1, 1], 90)
    centres[:, 0] -= sensor_x
    radii = rng.uniform(0.2, 2.5, 90)
    azimuths = np.linspace(0, 2 * np.pi, 1800, endpoint=False)
    slopes = np.linspace(-0.45, 0.04, 64)[:, None]
    rays = np.c_[np.cos(azimuths), np.sin(azimuths)]
    projections = rays @ centres.T
    discriminants = radii**2 - (centres**2).sum(axis=1) + projections**2
    hit_mask = (discriminants > 0) & (projections > 0)
    cylinder_ranges = np.where(hit_mask, projections - np.sqrt(np.abs(discriminants)), 70)
    ranges = np.minimum(cylinder_ranges.min(axis=1), 1.73 / np.maximum(-slopes, 1e-9))
    ranges += rng.normal(0, 0.02, ranges.shape)
    return np.dstack([ranges[..., None] * rays, ranges * slopes]).reshape(-1, 3)


def _split_pair(clouds: np.ndarray) -> CloudPair:
    return clouds[0], clouds[1]


def _downsample_and_shuffle(points: np.ndarray, point_count: int) -> np.ndarray:
    indices = sampling.farthest_points(points, min(point_count, len(points)))
    return points[np.random.default_rng(0).permutation(indices)].astype(np.float32)


class Inputs:
    """The clouds and options that every benchmark suite receives.

    Args:
        scan_directory: holds consecutive LiDAR scans, of which the first three are read. None
            simulates three.
        shape_paths: two mesh or dense cloud files. An empty sequence generates two meshes.
        sweep: whether `make_degenerate_pairs` yields anything.
        semantickitti: the SemanticKITTI directory, to score ground removal.
        patchwork_python: a Python executable with pypatchworkpp installed.

    Raises:
        InputError: if a file is unreadable, or the number of scans or shapes is invalid.
    """

    def __init__(
        self,
        scan_directory: str | None,
        shape_paths: Sequence[str],
        sweep: bool,
        semantickitti: str | None = None,
        patchwork_python: str | None = None,
    ) -> None:
        self.sweep = sweep
        self.semantickitti = semantickitti
        self.patchwork_python = patchwork_python
        self.rng = np.random.default_rng(0)
        if scan_directory:
            scan_paths = discovery.FileListing(Path(scan_directory)).list_clouds()[:3]
            scans = [reading.read(path).points for path in scan_paths]
        else:
            scans = [_simulate_scan(sensor_x) for sensor_x in (0.0, 1.0, 2.0)]
        self.scans = [
            np.ascontiguousarray(scan[np.isfinite(scan).all(axis=1)], np.float32) for scan in scans
        ]
        self.shapes = [reading.read(path) for path in shape_paths] or [
            generated.generate_mesh(category, self.rng) for category in ("chair", "lamp")
        ]
        if len(self.scans) < 2 or len(self.shapes) != 2:
            raise InputError(
                "--scans must contain at least 2 scans and --shapes exactly 2 files, "
                f"got {len(self.scans)} and {len(self.shapes)}."
            )
        scan_source = Path(scan_directory).name if scan_directory else "simulated"
        shape_source = ", ".join(Path(path).name for path in shape_paths) or "generated"
        self.description = f"Scans: {scan_source}. Shapes: {shape_source}."

    def sample_shape(self, shape_index: int, point_count: int) -> np.ndarray:
        """Draws a new farthest point sample of a shape, normalised to the unit ball.

        Args:
            shape_index: 0 or 1.
            point_count: the number of points N, unless the file has fewer.

        Returns:
            float32 `[N, 3]`, in random order.
        """
        points = shapes.sample_shape(self.shapes[shape_index], point_count, self.rng)
        return _downsample_and_shuffle(shapes.normalise_shape(points), point_count)

    def make_pairs(self, point_count: int) -> dict[str, CloudPair]:
        """Builds the cloud pairs of the Sinkhorn benchmarks.

        Args:
            point_count: the number of points N in each cloud.

        Returns:
            Pairs of float32 `[N, D]`, by description.
        """
        shape = self.sample_shape(0, point_count)
        noisy_shape = shape + self.rng.normal(0, 0.02, shape.shape).astype(np.float32)
        # Obstacles projected to the plane, as for occupancy. Large clouds need the full scan.
        planar_scans = [
            scan[(scan[:, 2] > -1.3) & (np.abs(scan) < 30).all(axis=1), :2] for scan in self.scans
        ]
        scans = [
            _downsample_and_shuffle(scan / 30, point_count)
            for scan in (planar_scans if point_count <= 4096 else self.scans)
        ]
        return {
            "near: a shape and its noisy copy": (shape, noisy_shape),
            "near: a shape sampled twice": (shape, self.sample_shape(0, point_count)),
            "far: two shapes": (shape, self.sample_shape(1, point_count)),
            "consecutive scans": (scans[0], scans[1]),
        }

    def make_degenerate_pairs(self, point_counts: Sequence[int]) -> Iterator[tuple[str, CloudPair]]:
        """Generates flat, clustered and duplicated clouds, on which the ops were not tuned.

        Args:
            point_counts: the cloud sizes N.

        Yields:
            A description and a pair of float32 `[N, 3]`. Nothing unless `sweep` is set.
        """
        for point_count in point_counts if self.sweep else ():
            cubes = self.rng.uniform(-0.6, 0.6, (2, point_count, 3)).astype(np.float32)
            indices = self.rng.integers(0, point_count // 8, (2, point_count))
            yield f"{point_count:,} flat", _split_pair(cubes * np.array([1, 1, 0], np.float32))
            yield f"{point_count:,} clustered", _split_pair(cubes[0, indices % 12] + cubes / 10)
            yield f"{point_count:,} duplicated", _split_pair(cubes[0, indices] + cubes[:, :1] / 10)
