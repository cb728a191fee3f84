"""ModelNet (Wu et al. 2015), and any directory of shapes with the same layout."""

import itertools
import re
from collections.abc import Sequence
from typing import Any, override

from datasets.builders import shape_builder
from datasets.scenes import splits
from datasets.scenes.splits import Source, SourcesBySplit
from ops.errors import InputError

_HOLDOUT_FRACTION = 0.1
# Matches a name of either release. The groups are the class and the suffix.
_PUBLISHED_NAME_PATTERN = re.compile(r"(?:\w+/(?:train|test)/)?(\w+)_\d{4}(\.\w+)?")


def _is_published_dataset(sources: Sequence[Source]) -> bool:
    """Whether the sources are those of ModelNet10 or ModelNet40, in one file format."""
    matches = [_PUBLISHED_NAME_PATTERN.fullmatch(source.name) for source in sources]
    return all(matches) and len({match.groups() for match in matches if match}) in (10, 40)


class ModelNet(shape_builder.ShapeBuilder):
    """Meshes or clouds in one directory per class.

    A missing test or validation split takes a tenth of the training shapes. Near-duplicates share a
    split, except in the published datasets, whose splits are fixed.

    Args:
        *arguments: those of `ShapeBuilder`.
        group_related: false ignores near-duplicates, which gives the splits of release 0.4.0.
        **options: those of `ShapeBuilder`.
    """

    LAYOUT = (
        "<class>/{train,test}/*.off (or any mesh or cloud format), "
        "or the resampled release's <class>/*.txt with its lists"
    )
    DOWNLOAD = "ModelNet40.zip from modelnet.cs.princeton.edu"

    def __init__(self, *arguments: Any, group_related: bool = True, **options: Any) -> None:
        self.group_related = group_related
        super().__init__(*arguments, **options)

    @override
    def list_sources(self) -> SourcesBySplit:
        sources_by_split = self._list_resampled_release() or self._list_class_directories()
        sources = list(itertools.chain(*sources_by_split.values()))
        self._is_published = _is_published_dataset(sources)
        if self.all_test and not sources_by_split["test"]:
            return {"test": sources}
        relations = self.find_relations(sources if self.group_related and not self.all_test else [])
        sources_by_split.setdefault("validation", [])
        sources_by_split = splits.separate_duplicates(sources_by_split, relations)
        for split in ("test", "validation"):
            if not sources_by_split[split]:
                ranked = sorted(
                    sources_by_split["train"], key=lambda source: splits.hash_name(source.name)
                )
                sources_by_split[split] = splits.select_holdout(
                    ranked, relations, _HOLDOUT_FRACTION
                )
                held_out = set(sources_by_split[split])
                sources_by_split["train"] = [source for source in ranked if source not in held_out]
        return sources_by_split

    @override
    def get_path_labels(self, source: Source) -> str:
        return source.group

    @override
    def compute_sketches(self, sources: Sequence[Source]) -> dict[str, str]:
        if self._is_published:
            return {}
        return self._read_sketches(sources, self.settings.get("columns", ()))

    def _list_resampled_release(self) -> SourcesBySplit | None:
        # The release has lists for ModelNet10 and ModelNet40. The larger one sorts last.
        train_list_path = max(self.root.glob("modelnet*_train.txt"), default=None)
        if train_list_path is None:
            return None
        sources_by_split: SourcesBySplit = {"train": [], "test": []}
        for split, sources in sources_by_split.items():
            list_path = train_list_path.with_name(train_list_path.name.replace("train", split))
            self.listing.mark_used([list_path])
            if not list_path.exists():
                raise InputError(f"{list_path} is missing. Unpack the download again.")
            for name in dict.fromkeys(list_path.read_text("utf-8-sig", "replace").split()):
                class_name = name.rpartition("_")[0]
                path = self.root / class_name / f"{name}.txt"
                if not path.exists():
                    raise InputError(
                        f"{list_path} lists {name}, but {path} is missing. "
                        "Unpack the download again."
                    )
                sources.append(Source(name, (path,), class_name))
        return sources_by_split

    def _list_class_directories(self) -> SourcesBySplit:
        sources_by_split: SourcesBySplit = {split: [] for split in splits.SPLITS}
        for path in self.listing.list_clouds():
            relative_path = path.relative_to(self.root)
            directories = [
                name
                for name in relative_path.parts[:-1]
                if name.lower() not in splits.SPLIT_DIRECTORIES
            ]
            class_name = directories[0] if directories else "shape"
            source = Source(relative_path.as_posix(), (path,), class_name)
            sources_by_split[splits.infer_split_from_path(source.name) or "train"].append(source)
        return sources_by_split
