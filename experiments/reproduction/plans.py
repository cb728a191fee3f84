"""The training runs of each table or figure, as data."""

from collections.abc import Mapping
from typing import Any, NamedTuple

Fields = Mapping[str, Any]


class Run(NamedTuple):
    """One row of a table.

    Attributes:
        config: the stem of a file in `configs/`.
        fields: config overrides, by dotted name.
        paper_score: the paper's value of the plan's first metric.
    """

    config: str
    fields: Fields = {}
    paper_score: str = ""


class Plan(NamedTuple):
    """One table or figure.

    Attributes:
        title: the caption.
        metrics: the keys of the test metrics to report.
        runs: the rows, by label. A label also determines its workdir names.
        seed_count: the default number of seeds per row.
    """

    title: str
    metrics: tuple[str, ...]
    runs: Mapping[str, Run]
    seed_count: int = 1


_FOLDINGNET = {"model.network": "foldingnet", "loss.name": "chamfer", "train.learning_rate": 2e-4}
_POINTNET = {"model.network": "pointnet"}
# Batch norm over one cloud would cancel PointNet's pooled features.
_POINTNET_BLOCKS = {**_POINTNET, "train.batch_size": 8, "data.points": 4096}
_RECONSTRUCTION_METRICS = ("chamfer_larger", "emd")
_SEGMENTATION_METRICS = ("miou", "accuracy")
_TABLE_IV_SCORES = {
    "cloud_to_cloud": ("0.0142", "0.0128", "0.0111"),
    "cloud_to_difference": ("0.00596", "0.00403", "0.00279"),
    "difference_to_difference": ("0.00990", "0.00817", "0.00671"),
}


def _make_hilbertnet_run(config: str, paper_score: str = "", **fields: Any) -> Run:
    overrides = {f"model.hilbertnet.{name}": value for name, value in fields.items()}
    return Run(config, overrides, paper_score)


PLANS = {
    "point2point-table-2": Plan(
        "Point2Point, Table II: reconstruction",
        _RECONSTRUCTION_METRICS,
        {
            "ShapeNet, Point2Point-L": Run("shapenet", paper_score="0.0237"),
            "ShapeNet, FoldingNet": Run("shapenet", _FOLDINGNET, "0.0275"),
            "KIMO-5, Point2Point-L": Run("kimo", paper_score="0.0811"),
            "KIMO-5, FoldingNet": Run("kimo", _FOLDINGNET, "0.0901"),
        },
    ),
    "point2point-table-3": Plan(
        "Point2Point, Table III: segmentation of downsampled scenes",
        _SEGMENTATION_METRICS,
        {
            "S3DIS, Point2Point-L": Run("s3dis", paper_score="0.761"),
            "S3DIS, PointNet": Run("s3dis", _POINTNET_BLOCKS, "0.579"),
            "Semantic3D, Point2Point-L": Run("semantic3d", paper_score="0.712"),
            "Semantic3D, PointNet": Run("semantic3d", _POINTNET_BLOCKS, "0.538"),
        },
    ),
    "point2point-table-4": Plan(
        "Point2Point, Table IV: occupancy, in metres (the paper states no unit)",
        ("chamfer", "emd", "iou"),
        {
            f"{method}, {size}": Run("kitti", {"model.method": method, "model.size": size}, score)
            for method, scores in _TABLE_IV_SCORES.items()
            for size, score in zip("SML", scores, strict=True)
        },
    ),
    "point2point-ablation": Plan(
        "Point2Point, section VIII: blocks removed",
        _RECONSTRUCTION_METRICS,
        {
            "none": Run("shapenet"),
            "1 MFA": Run("shapenet", {"model.removed_mfa": 1}, "3.62% worse"),
            "3 MFA": Run("shapenet", {"model.removed_mfa": 3}, "6.72% worse"),
            "all MFA": Run("shapenet", {"model.removed_mfa": 7}, "11.67% worse"),
            "BFA": Run("shapenet", {"model.bfa": False}, "5.97% worse"),
            "CA": Run("shapenet", {"model.attention": False}, "4.18% worse"),
        },
        seed_count=3,
    ),
    "our-ablation": Plan(
        "The order, the second curve and the loss",
        _RECONSTRUCTION_METRICS,
        {
            "Hilbert order, Sinkhorn": Run("modelnet"),
            "Z-order": Run("modelnet", {"model.order": "z-order"}),
            "random order": Run("modelnet", {"model.order": "random"}),
            "two curves": Run("modelnet", {"model.second_curve": True}),
            "Chamfer loss": Run("modelnet", {"loss.name": "chamfer"}),
        },
        seed_count=3,
    ),
    "hilbertnet-table-1": Plan(
        "HilbertNet, Table 1: classification (Table 2 has its ShapeNetPart score)",
        ("accuracy", "class_accuracy"),
        {
            "HilbertNet": Run("hilbertnet_modelnet", paper_score="0.941"),
            "Point2Point-L": Run("hilbertnet_modelnet", {"model.network": "point2point"}),
            "PointNet": Run("hilbertnet_modelnet", _POINTNET, "0.892"),
        },
    ),
    "hilbertnet-table-2": Plan(
        "HilbertNet, Table 2: widths on ShapeNetPart",
        ("instance_miou", "category_miou"),
        {
            "HilbertNet-L": _make_hilbertnet_run("hilbertnet_shapenetpart", "0.858", width=0.25),
            "HilbertNet-M": _make_hilbertnet_run("hilbertnet_shapenetpart", "0.864", width=0.5),
            "HilbertNet": _make_hilbertnet_run("hilbertnet_shapenetpart", "0.871"),
        },
    ),
    "hilbertnet-table-4": Plan(
        "HilbertNet, Table 4: S3DIS",
        _SEGMENTATION_METRICS,
        {
            "HilbertNet": Run("hilbertnet_s3dis", paper_score="0.709"),
            "PointNet": Run("hilbertnet_s3dis", _POINTNET, "0.411"),
        },
    ),
    "hilbertnet-figure-8": Plan(
        "HilbertNet, Figure 8: ablation on ModelNet40",
        ("accuracy", "class_accuracy"),
        {
            "reshape for the curve": _make_hilbertnet_run(
                "hilbertnet_modelnet", "0.912", curve="reshape"
            ),
            "bilinear gathering": _make_hilbertnet_run("hilbertnet_modelnet", gathering="bilinear"),
            "trilinear gathering": _make_hilbertnet_run(
                "hilbertnet_modelnet", gathering="trilinear"
            ),
            "2D max pooling": _make_hilbertnet_run("hilbertnet_modelnet", pooling="2d"),
            "2D convolution": _make_hilbertnet_run("hilbertnet_modelnet", convolution="2d"),
            "HilbertNet": _make_hilbertnet_run("hilbertnet_modelnet", "0.941"),
        },
    ),
}
