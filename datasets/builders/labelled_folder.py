"""A directory of the user's labelled files."""

from collections.abc import Sequence
from typing import override

from datasets import discovery
from datasets.builders.scene_builder import SceneBuilder
from datasets.scenes import reader
from datasets.scenes.splits import Source


class LabelledFolder(SceneBuilder):
    """Labelled scenes in any supported format. Takes the arguments of `SceneBuilder`.

    `root` is a directory, which is searched recursively, or a single file.
    """

    LAYOUT = (
        "clouds with a field named label, class or classification, with labels in their last "
        "column, or with a <name>.labels file beside each"
    )
    DOWNLOAD = "or copy your labelled files"

    @override
    def list_scenes(self) -> list[Source]:
        if self.root.is_file():
            return [Source(self.root.name, (self.root, *reader.find_label_file(self.root)))]
        label_files = {path: reader.find_label_file(path) for path in self.listing.list_clouds()}
        paired_paths = {path.with_suffix("") for paths in label_files.values() for path in paths}
        label_paths = filter(discovery.is_label_file, self.listing.paths)
        discovery.reject_unpaired_labels(
            [path for path in label_paths if path.with_suffix("") not in paired_paths]
        )
        kitti_paths = discovery.select_kitti_scans(label_files)
        if any(label_files[path] for path in kitti_paths):  # As SemanticKITTI's test sequences.
            unlabelled_paths = (path for path in kitti_paths if not label_files[path])
            self.listing.skip_files(unlabelled_paths, "scans without labels")
        return [
            Source(path.relative_to(self.root).as_posix(), (path, *label_files[path]))
            for path in self.listing.paths
            if path in label_files
        ]

    @override
    def compute_sketches(self, sources: Sequence[Source]) -> dict[str, str]:
        return self._read_sketches(sources, self.reader.columns)
