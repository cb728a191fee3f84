"""Semantic3D (Hackel et al. 2017)."""

from collections.abc import Iterable
from pathlib import Path
from typing import override

from datasets import discovery
from datasets.builders import scene_builder
from datasets.scenes.scene import Scene, open_labelled_scene
from datasets.scenes.splits import Source
from datasets.transforms import classes


class Semantic3D(scene_builder.SceneBuilder):
    """Terrestrial scans in 8 classes. Takes the arguments of `SceneBuilder`.

    The official test scans have no labels, and are skipped. Labels without a scan are an error.
    """

    LAYOUT = "<scan>.txt with <scan>.labels"
    DOWNLOAD = "the training scans and labels from semantic3d.net"
    CLASSES = classes.format_numbered_classes(
        (
            *("man-made terrain", "natural terrain", "high vegetation", "low vegetation"),
            *("buildings", "hard scape", "scanning artefacts", "cars"),
        ),
        start_id=1,
    )

    @override
    def list_scenes(self) -> list[Source]:
        scan_paths = self._index_stations(self.listing.list_clouds(), ".txt")
        label_paths = self._index_stations(self.listing.paths, ".labels")
        unpaired_names = sorted(label_paths.keys() - scan_paths.keys())
        sources, unlabelled_paths = [], []
        for name, path in scan_paths.items():
            # The release has station1_xyz_intensity_rgb.txt for neugasse_station1_....labels.
            matches = [name] if name in label_paths else _match_station(name, unpaired_names)
            if len(matches) == 1 and matches[0] in label_paths:
                station_name = max(name, matches[0], key=len)
                sources.append(Source(station_name, (path, label_paths.pop(matches[0]))))
            else:
                unlabelled_paths.append(path)
        discovery.reject_unpaired_labels(list(label_paths.values()))
        self.listing.skip_files(unlabelled_paths, "scans without labels")
        return sources

    def _index_stations(self, paths: Iterable[Path], suffix: str) -> dict[str, Path]:
        """Returns one file per station. A copy could end up in another split."""
        paths = [path for path in paths if path.suffix.lower() == suffix]
        paths_by_name = {_parse_station_name(path): path for path in paths}
        self.listing.skip_files(set(paths) - set(paths_by_name.values()), "copies of a station")
        return paths_by_name

    @override
    def read_chunks(self, source: Source) -> Scene:
        reader = self.reader._replace(columns=("x", "y", "z", "intensity", "r", "g", "b"))
        return open_labelled_scene(reader, source.files)


def _match_station(name: str, other_names: Iterable[str]) -> list[str]:
    """Returns the names that equal `name` after a site's prefix is removed from either."""
    return [
        other_name
        for other_name in other_names
        if other_name.endswith(f"_{name}") or name.endswith(f"_{other_name}")
    ]


def _parse_station_name(path: Path) -> str:
    """Drops suffixes such as _xyz_intensity_rgb, in which a scan and its labels can differ."""
    words = path.stem.split("_")
    return "_".join(word for word in words if word not in ("xyz", "intensity", "rgb"))
