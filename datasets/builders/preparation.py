"""The base TFDS builder: lists the source files, and prepares them once per fingerprint."""

import abc
import contextlib
import functools
import hashlib
import io
import itertools
import json
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import filelock
import numpy as np
import tensorflow_datasets as tfds
import tqdm
from numpy.typing import DTypeLike

from datasets import discovery
from datasets.formats.cloud import Columns
from datasets.scenes import file_cache, relations, sketches
from datasets.scenes.splits import SPLITS, Relations, Source, SourcesBySplit
from datasets.transforms.subsets import Record
from ops import threads
from ops.errors import InputError, translate_disk_full

_DISK_FULL_REMEDY = "Free disk space or set config.data.cache"


def make_array_feature(shape: tuple[int | None, ...], dtype: DTypeLike) -> tfds.features.Tensor:
    """Creates a TFDS feature stored as raw bytes, which decode far faster than number lists.

    Args:
        shape: the array's shape, with None for a dimension that varies between records.
        dtype: the element type.

    Returns:
        The tensor feature.
    """
    scalar_type = np.dtype(dtype).type
    return tfds.features.Tensor(
        shape=shape, dtype=scalar_type, encoding=tfds.features.Encoding.BYTES
    )


def make_seeded_rng(name: str) -> np.random.Generator:
    """Creates a random generator that depends only on an example's name.

    Args:
        name: the string whose hash is the seed.

    Returns:
        A generator that is the same in every process.
    """
    return np.random.default_rng(list(hashlib.sha256(name.encode()).digest()[:8]))


class Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Prepares a dataset from the files under `root`, and again when they or `settings` change.

    A subclass implements `list_sources`, `make_features`, and either `convert_source` or
    `convert_sources`.

    Args:
        root: the directory of the unpacked download.
        cache: the directory for prepared data. The default is TFDS's, `~/tensorflow_datasets`.
        **settings: JSON-serialisable values that affect the prepared records. Their names and
            values are part of the fingerprint.

    Attributes:
        LAYOUT: the expected files, for error messages.
        DOWNLOAD: where to obtain the files, for error messages.
        ORDERED: whether records keep the order of their sources. Also enables `info.metadata`.
        REMOVES_OUTLIERS: whether records differ from those of release 0.4.0 if there are outliers.
        listing: the files under `root`. Those that are not used are counted in a printed summary.
        sources_by_split: the result of `list_sources`.

    Raises:
        InputError: if `root` does not hold the dataset.
    """

    VERSION = tfds.core.Version("1.0.0")
    # TFDS would look for checksum files, and fails on an editable package without __init__.py.
    code_path = None
    LAYOUT: ClassVar[str]
    DOWNLOAD: ClassVar[str]
    ORDERED: ClassVar[bool] = False
    REMOVES_OUTLIERS: ClassVar[bool] = False

    def __init__(
        self, root: str | os.PathLike = "", cache: str | os.PathLike = "", **settings: Any
    ) -> None:
        self.root = Path(root).expanduser()
        self.cache_directory = Path(
            cache or tfds.core.constants.get_default_data_dir()
        ).expanduser()
        self._tfds_data_directory = self.cache_directory if cache else None
        self.settings = settings
        self.listing = self.create_listing()
        self.sources_by_split = self.list_sources()
        for sources in self.sources_by_split.values():
            self.listing.mark_used(path for source in sources for path in source.files)
        if summary := self.listing.summarize_skipped():
            print(summary)
        if not any(self.sources_by_split.values()):
            raise InputError(
                f"No {type(self).__name__} data in {self.root.absolute()}. "
                f"Download {self.DOWNLOAD}, "
                f"and unpack it so that this directory contains {self.LAYOUT}, or pass "
                "--config.data.root=DIR. To try the library without a download, run: "
                "python -m experiments.reconstruct --config=configs/demo.py"
            )
        self._initialize_tfds(self._compute_fingerprint())

    def _initialize_tfds(self, directory_name: str) -> None:
        super().__init__(
            data_dir=self._tfds_data_directory,
            config=tfds.core.BuilderConfig(name=directory_name),
            file_format="array_record",
        )

    def create_listing(self) -> discovery.FileListing:
        """Searches `root` for the files from which `list_sources` selects.

        Returns:
            By default, the clouds, meshes and label files.
        """
        return discovery.FileListing(self.root)

    @abc.abstractmethod
    def list_sources(self) -> SourcesBySplit:
        """Lists the dataset's sources without converting them.

        Returns:
            The sources of each split. A split may be empty or absent.
        """

    @abc.abstractmethod
    def make_features(self) -> dict[str, Any]:
        """Describes the stored records.

        Returns:
            The TFDS feature of each record key except `name`, which every record has.
        """

    def convert_source(self, source: Source) -> dict[str, Any]:
        """Converts one source to a record. Called concurrently from several threads.

        Args:
            source: an entry of `sources_by_split`.

        Returns:
            A value for each key of `make_features`.
        """
        raise NotImplementedError

    def convert_sources(self, sources: Sequence[Source]) -> Iterator[tuple[Source, dict[str, Any]]]:
        """Converts one split, by default with `convert_source` in parallel.

        Override this if sources depend on each other, or if one source gives several records.

        Args:
            sources: one list of `sources_by_split`.

        Yields:
            Pairs of a source and one of its records, in source order.
        """
        for batch in itertools.batched(sources, 4 * threads.THREAD_COUNT, strict=False):
            yield from zip(batch, threads.map_parallel(self.convert_source, batch), strict=True)

    def list_expected_splits(self) -> list[str]:
        """Lists the splits that should have examples, without preparing them.

        Returns:
            The split names. Preparation can still empty a split, by skipping invalid sources.
        """
        return [split for split, sources in self.sources_by_split.items() if sources]

    def describe_source(self) -> str:
        """Describes the data for the console.

        Returns:
            A phrase with the dataset's name and origin.
        """
        return f"{type(self).__name__} from {self.root}"

    def get_path_labels(self, source: Source) -> str:
        """Returns the labels that a source's paths give, and that its content does not.

        Args:
            source: an entry of `sources_by_split`.

        Returns:
            Text that changes when moving or renaming a file changes a label. By default "".
        """
        return ""

    def _map_files(
        self, function: Callable[[Path], str], paths: list[Path], title: str, columns: Columns = ()
    ) -> dict[Path, str]:
        key = hashlib.sha256(repr((str(self.root.absolute()), title, list(columns))).encode())
        cache_file = self.cache_directory / "file_summaries" / f"{key.hexdigest()[:16]}.json"
        with translate_disk_full(self.cache_directory, _DISK_FULL_REMEDY):
            return file_cache.map_files(function, paths, cache_file, title)

    def hash_sources(self, sources: Sequence[Source]) -> dict[str, str]:
        """Hashes the content of sources. A file is read again only after it has changed or moved.

        Args:
            sources: entries of `sources_by_split`.

        Returns:
            A digest for each source name. That of a source without files depends on its name.
        """
        paths = [path for source in sources for path in source.files]
        digests = self._map_files(file_cache.hash_file, paths, "Hashing")
        contents = {name: [digests[path] for path in files] or name for name, files, _ in sources}
        return {
            name: hashlib.sha256(repr(content).encode()).hexdigest()[:32]
            for name, content in contents.items()
        }

    def compute_sketches(self, sources: Sequence[Source]) -> dict[str, str]:
        """Summarises the geometry of sources, in a dataset that can hold near-duplicates.

        Args:
            sources: entries of `sources_by_split`.

        Returns:
            The result of `encode_file_sketch` for each source name. Empty for a published dataset.
        """
        return {}

    def _read_sketches(self, sources: Sequence[Source], columns: Columns) -> dict[str, str]:
        """Implements `compute_sketches` for sources whose first file is a cloud or a mesh."""
        function = functools.partial(sketches.encode_file_sketch, columns=columns)
        paths = [source.files[0] for source in sources]
        texts = self._map_files(function, paths, "Finding duplicates", columns)
        return {source.name: texts[source.files[0]] for source in sources}

    def find_relations(self, sources: Sequence[Source]) -> Relations:
        """Finds the sources that must share a split.

        Args:
            sources: entries of `sources_by_split`.

        Returns:
            The near-duplicates, and in an `ORDERED` dataset also the drives.
        """
        return relations.find_relations(self.compute_sketches(sources), self.ORDERED)

    def _copy_builder(self, sources_by_split: SourcesBySplit, suffix: str = "") -> Self:
        # `copy.copy` would list the sources again, and TFDS caches `info` per instance.
        builder = object.__new__(type(self))
        builder.__dict__ = {**vars(self), "sources_by_split": sources_by_split}
        builder._initialize_tfds(builder._compute_fingerprint() + suffix)
        return builder

    def replace_splits(self, sources_by_split: SourcesBySplit) -> Self:
        """Creates a builder of other splits, with the same settings.

        Args:
            sources_by_split: the new splits.

        Returns:
            The new builder. This one is unchanged.
        """
        return self._copy_builder(sources_by_split)

    def bind_content(self, content_digest: str, is_new_run: bool = True) -> Self:
        """Guards against edits that keep each file's size and modification time.

        Args:
            content_digest: a hash of the content of all sources.
            is_new_run: if false, a copy that release 0.4.0 prepared is used unless a newer exists.

        Returns:
            This builder, or one with another directory if this one's was bound to other content,
            or may contain outliers.

        Raises:
            InputError: if the disk is full.
        """
        digest_file, suffix = Path(f"{self.data_path}.content"), f"_{content_digest[:8]}"
        if self.REMOVES_OUTLIERS and self.is_prepared() and not digest_file.exists():
            builder = self._copy_builder(self.sources_by_split, suffix)
            return builder if is_new_run or builder.is_prepared() else self
        with translate_disk_full(self.cache_directory, _DISK_FULL_REMEDY):
            digest_file.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(f"{digest_file}.lock"):
                if not (digest_file.exists() and digest_file.read_text()):
                    digest_file.write_text(content_digest)
                if digest_file.read_text() == content_digest:
                    return self
        return self._copy_builder(self.sources_by_split, suffix)

    def _compute_fingerprint(self) -> str:
        """Names the prepared directory. Any change to the hashed bytes invalidates users' data."""
        digest = hashlib.sha256(json.dumps(self.settings, sort_keys=True).encode())
        for split, sources in sorted(self.sources_by_split.items()):
            for name, files, group in sources:
                file_stats = [(stat.st_size, stat.st_mtime_ns) for stat in map(os.stat, files)]
                paths = [str(file.absolute()) for file in files]
                digest.update(repr((split, name, group, paths, file_stats)).encode())
        return digest.hexdigest()[:16]

    def _info(self) -> tfds.core.DatasetInfo:
        features = tfds.features.FeaturesDict(
            {"name": tfds.features.Text(), **self.make_features()}
        )
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            features=features,
            disable_shuffling=self.ORDERED,
            metadata=tfds.core.MetadataDict() if self.ORDERED else None,
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator[tuple[Any, Record]]]:
        return {
            split: self._generate_examples(split)
            for split in SPLITS
            if self.sources_by_split.get(split)
        }

    def _generate_examples(self, split: str) -> Iterator[tuple[Any, Record]]:
        sources, previous_source = self.sources_by_split[split], None
        with tqdm.tqdm(
            desc=f"Preparing {split}", total=len(sources), leave=False, disable=None
        ) as progress_bar:
            for index, (source, record) in enumerate(self.convert_sources(sources)):
                yield index if self.ORDERED else source.name, {"name": source.name, **record}
                progress_bar.update(source is not previous_source)
                previous_source = source

    def load_splits(self) -> dict[str, Sequence[Record]]:
        """Prepares the data if needed, under a file lock, and opens it.

        Returns:
            The records of each split that has sources, with random access.

        Raises:
            InputError: if a source file is invalid, or the disk is full.
        """
        self.data_path.parent.mkdir(parents=True, exist_ok=True)
        tfds.disable_progress_bar()  # Unlike `_generate_examples`, TFDS has no total to show.
        with (
            translate_disk_full(self.data_path.parent, _DISK_FULL_REMEDY),
            filelock.FileLock(f"{self.data_path}.lock"),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            if self.is_prepared():
                self.info.read_from_directory(self.data_dir)
            self.download_and_prepare(
                download_config=tfds.download.DownloadConfig(try_download_gcs=False)
            )
        return dict(self.as_data_source())
