"""SemanticKITTI (Behley et al. 2019)."""

from typing import override

from datasets import discovery
from datasets.builders import scene_builder
from datasets.scenes import splits
from datasets.scenes.reader import find_label_file
from datasets.scenes.splits import Source


class SemanticKITTI(scene_builder.SceneBuilder):
    """Single LiDAR scans in 19 classes. Takes the arguments of `SceneBuilder`.

    By default sequence 08 is the test split and 06 the validation split. Scans without a label file
    are skipped, and a label file without a scan is an error.
    """

    LAYOUT = "sequences/<NN>/velodyne/*.bin and sequences/<NN>/labels/*.label"
    DOWNLOAD = (
        "the scans and labels from semantic-kitti.org (for other files use configs/scenes.py)"
    )
    CLASSES = (
        *("10+252:car", "11:bicycle", "15:motorcycle", "18+258:truck"),
        *("20+13+16+256+257+259:other-vehicle", "30+254:person", "31+253:bicyclist"),
        *("32+255:motorcyclist", "40+60:road", "44:parking", "48:sidewalk", "49:other-ground"),
        *("50:building", "51:fence", "70:vegetation", "71:trunk", "72:terrain", "80:pole"),
        "81:traffic-sign",
    )
    DEFAULT_SPLITS = splits.SplitPatterns(validation=("06",), test=("08",))

    @override
    def list_scenes(self) -> list[Source]:
        scan_paths = [path for path in self.listing.paths if path.match("velodyne/*.bin")]
        label_files = {path: find_label_file(path) for path in scan_paths}
        paired_paths = {path for paths in label_files.values() for path in paths}
        label_paths = (path for path in self.listing.paths if path.match("labels/*.label"))
        discovery.reject_unpaired_labels([path for path in label_paths if path not in paired_paths])
        self.listing.skip_files(
            (path for path in scan_paths if not label_files[path]), "scans without labels"
        )
        sequence_names = {path: path.absolute().parts[-3] for path in scan_paths}
        return [
            Source(f"{sequence_name}/{path.stem}", (path, *label_files[path]), sequence_name)
            for path, sequence_name in sequence_names.items()
            if label_files[path]
        ]
