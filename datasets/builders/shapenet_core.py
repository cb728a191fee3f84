"""ShapeNetCore (Chang et al. 2015)."""

from typing import override

from datasets.builders import shape_builder
from datasets.scenes import splits
from datasets.scenes.splits import Source, SourcesBySplit


class ShapeNetCore(shape_builder.ShapeBuilder):
    """Meshes of 55 categories. Takes the arguments of `ShapeBuilder`.

    They are split 85 : 5 : 10 by a hash of their ids. Ids without a mesh are excluded.
    """

    LAYOUT = "<synset>/<id>/models/model_normalized.obj"
    DOWNLOAD = "ShapeNetCore v2 from shapenet.org"

    @override
    def list_sources(self) -> SourcesBySplit:
        mesh_paths = [
            path
            for path in self.listing.paths
            if path.relative_to(self.root).parts[2:] == ("models", "model_normalized.obj")
        ]
        # Some ids occur in several synsets. Keep one copy, so that none is in two splits.
        sources_by_id = {
            path.parts[-3]: Source(path.parts[-3], (path,), path.parts[-4]) for path in mesh_paths
        }
        used_paths = {source.files[0] for source in sources_by_id.values()}
        self.listing.skip_files(set(mesh_paths) - used_paths, "with an id of another synset")
        remaining, test = splits.split_by_hash(list(sources_by_id.values()), 0.1)
        train, validation = splits.split_by_hash(remaining, 0.05 / 0.9)
        return {"train": train, "validation": validation, "test": test}
