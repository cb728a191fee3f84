"""Every config field, with its default. The defaults are the Point2Point paper's recipe.

The comment above or beside a field is its entry in docs/configuration.md. After editing one, run
`python -m docs.generate_configuration`.
"""

from ml_collections import ConfigDict


def _make_common_config(task: str) -> ConfigDict:
    return ConfigDict(
        {
            "task": task,  # The command that this config is for.
            "seed": 0,  # Random seed for initialisation, shuffling and augmentation.
            "data": {
                "name": "",  # The dataset builder that reads `data.root`.
                "root": "",  # The dataset's directory.
                # Directory of prepared datasets. If empty, `$TFDS_DATA_DIR` or
                # `~/tensorflow_datasets`.
                "cache": "",
                # Column names of files without a header, such as `x,y,z,intensity,label`.
                "columns": (),
                "up_axis": 2,  # Index of the files' up axis: 1 for y, 2 for z.
                "points": 2048,  # Point count per example: one shape, scan or tile.
            },
            "model": {
                "size": "L",  # Size of the Point2Point backbone: `S`, `M` or `L`.
                "offsets": False,  # Feeds each level the offsets to its curve neighbours.
                # Runs every other block along the Hilbert curve of a rotated copy of the cloud.
                "second_curve": False,
                # Ablation: how many of the 7 multi-scale feature aggregation blocks to remove.
                "removed_mfa": 0,
                "bfa": True,  # Ablation: false removes bilateral feature aggregation.
                "attention": True,  # Ablation: false removes channel attention.
            },
            "train": {
                "batch_size": 1,  # Global batch size, over all replicas.
                "epochs": 450,  # Training length, in passes over the training split.
                "steps": 0,  # If not 0, the training length in steps. Overrides `train.epochs`.
                # If not 0, a wall time limit. The learning rate schedule is fitted to it.
                "minutes": 0.0,
                "optimizer": "adam",  # `adam`, or `muon`, which converges faster in short runs.
                "learning_rate": 1e-3,  # Peak learning rate.
                # Learning rate schedule: `constant`, `cosine` (a short warm-up, then decay to 0)
                # or `halving` (after each quarter of the run).
                "schedule": "constant",
                "weight_decay": 0.0,  # Decoupled weight decay.
                # The variables that decay: `matrices` (and kernels), or `all`, as in release 0.4.0.
                # A resumed run keeps its stored value.
                "decay_scope": "matrices",
                "settled": False,  # Freezes the batch norm statistics, for fine-tuning.
                # `float32`, or `mixed_bfloat16` for mixed precision. Losses stay in float32.
                "precision": "float32",
                "xla": True,  # Compiles the whole training step with XLA, on a single device.
                "log_every": 50,  # Logging interval, in steps.
                "validate_every": 1000,  # Validation interval, in steps.
                "checkpoint_every": 1000,  # Checkpoint interval, in steps.
            },
            "eval": {
                "batch_size": 8,  # Batch size for evaluation.
                "validation_examples": 64,  # Maximum number of validation examples. 0 means all.
                "test_examples": 0,  # Maximum number of test examples. 0 means all.
                # Tests through LiteRT with 8-bit weight quantisation. Occupancy and segmentation
                # only.
                "int8": False,
            },
        }
    )


def _make_cloud_loss_config() -> ConfigDict:
    return ConfigDict(
        {
            # `sinkhorn` or `chamfer`. Occupancy applies it to coordinates / `data.extent`, and its
            # merged method has its own loss.
            "name": "sinkhorn",
            "convention": "sum",  # Chamfer convention: `sum`, `larger` or `squared`.
            "epsilon": 1e-3,  # Sinkhorn's entropic regularisation, in units of the cost.
            "iterations": 175,  # Maximum number of Sinkhorn iterations.
            "cost": "squared",  # Sinkhorn's ground cost: `squared` (Euclidean) or `l1`.
            "accelerate": True,  # False runs the paper's unaccelerated Sinkhorn iterations.
            "debias": False,  # Uses the Sinkhorn divergence, which is 0 for equal clouds.
            # If not 0, the length scale of unbalanced transport: mass is dropped rather than moved
            # much farther.
            "reach": 0.0,
        }
    )


def _add_scan_fields(config: ConfigDict, sensor_height: float, min_range: float) -> None:
    # The length unit of files that state none, in model units: 0.001 for millimetres.
    config.data.unit = 1.0
    # Height of the sensor above the ground in metres, or 0 if the files are not single scans.
    config.data.sensor_height = sensor_height
    # Metres. Nearer points of a single scan are the vehicle itself, and are dropped. The range
    # shrinks in proportion for a sensor below 1.7 m.
    config.data.min_range = min_range


def _make_label_config(task: str) -> ConfigDict:
    config = _make_common_config(task)
    config.classes = ()  # The model's classes, in output order. Training sets them from the data.
    config.loss = ConfigDict()
    config.loss.smoothing = 0.0  # Label smoothing in the cross-entropy.
    # The up axis of an object network, `x`, `y` or `z`, if it is not that of the files. `--model`
    # sets it.
    config.data.network_up = ""
    config.data.rotate = False  # Augmentation: a random rotation about the up axis.
    # Augmentation: the probability of a rotation by 90, 180 or 270 degrees about the up axis.
    config.data.quarter_turns = 0.0
    config.data.mirror = False  # Augmentation: a random left-right flip.
    config.data.stretch = 0.0  # Augmentation: scales each axis by a factor in 1 ± this value.
    # Augmentation: maximum standard deviation of Gaussian noise, in voxels or object radii.
    config.data.jitter = 0.0
    # Augmentation: maximum point dropout rate (the paper's beta), drawn in steps of 0.1.
    config.data.thinning = 0.0
    # `point2point`, `hilbertnet`, our `neighbours` or the baseline `pointnet`.
    config.model.network = "point2point"
    # Adds the first and second moments of each point's curve neighbours to its inputs.
    config.model.local_shape = False
    config.model.octaves = 0  # Number of octaves of Fourier features of the coordinates.
    config.model.neighbours = ConfigDict(
        {
            # Channels of each level of the neighbour network. A level pools 4 points into one.
            "widths": (32, 64, 128, 192),
            "depths": (1, 2, 2, 2),  # Encoder blocks at each level.
            "count": 16,  # The k of its kNN graphs.
            "drop_path": 0.1,  # Stochastic depth: the drop rate of the last encoder block.
        }
    )
    config.model.hilbertnet = ConfigDict(
        {
            "width": 1.0,  # Width multiplier: 0.5 is HilbertNet-M, and 0.25 is HilbertNet-L.
            "image_width": 0.0,  # If not 0, a separate width multiplier for the image branch.
            "resolution": 64,  # Voxels per axis: a power of two, at least 16.
            "curve": "hilbert",  # Flattening order: `hilbert`, or the ablation `reshape`.
            # Interpolation from image to points: `hilbert`, `bilinear` or `trilinear`.
            "gathering": "hilbert",
            "pooling": "hilbert",  # Pooling: `hilbert`, or the ablation `2d`.
            "convolution": "attention",  # Image block: `attention`, or the ablation `2d`.
        }
    )
    return config


def reconstruct() -> ConfigDict:
    """Returns the default config of `experiments.reconstruct`."""
    config = _make_common_config("reconstruct")
    config.loss = _make_cloud_loss_config()
    # The up axis of an object network, `x`, `y` or `z`, if it is not that of the files. `--model`
    # sets it.
    config.data.network_up = ""
    config.data.rotate = False  # Augmentation: a random rotation about the up axis.
    config.data.stretch = 0.0  # Augmentation: scales each axis by a factor in 1 ± this value.
    config.data.generated = 256  # Number of training shapes, if `data.name` is `generated`.
    config.data.grid = 5  # The grid size n of KIMO-n, if `data.name` is `kimo`.
    config.model.network = "point2point"  # `point2point` or the baseline `foldingnet`.
    config.model.order = "hilbert"  # Point order: `hilbert`, or the ablations `z-order`, `random`.
    config.model.code_size = 512  # Dimension of the latent code.
    config.model.runs = 64  # Number of curve segments, among which the latent code is divided.
    config.model.centroids = False  # Stores each segment's centroid in 3 of its latent dimensions.
    # Number of soft k-means iterations that move the centroids to compact patches.
    config.model.patches = 0
    config.model.context = 0  # Number of spatial attention blocks over centroids, in the decoder.
    return config


def occupancy() -> ConfigDict:
    """Returns the default config of `experiments.occupancy`."""
    config = _make_common_config("occupancy")
    config.loss = _make_cloud_loss_config()
    config.data.name = "drives"
    _add_scan_fields(config, sensor_height=1.723, min_range=2.0)
    # Ground removal method: `concentric-zones`, or `patchwork++` to open scans prepared by release
    # 0.4.0. A resumed run keeps its stored value.
    config.data.ground_removal = "concentric-zones"
    config.data.extent = 30.0  # Half the side of the crop box, in metres.
    # Validation drives, with optional scan ranges as in `0052:-25:`. Automatic if empty.
    config.data.validation = ()
    config.data.test = ()  # Test drives, in the syntax of `data.validation`. Automatic if empty.
    config.data.mirror = False  # Augmentation: a random left-right flip.
    config.data.reverse = False  # Augmentation: a random time reversal of the sequence.
    config.data.rotate = 0.0  # Augmentation: maximum rotation, as a fraction of ±180 degrees.
    # `cloud_to_cloud`, `cloud_to_difference`, `difference_to_difference` or `merged`.
    config.model.method = "cloud_to_difference"
    # Point correspondence for differences: `index` (Eq. 7) or `matching` (nearest neighbour).
    config.model.differences = "index"
    config.model.scans = 3  # Number of past scans that the merged method aligns.
    config.eval.cell = 0.5  # Cell size of the occupancy grid, in metres.
    config.eval.horizon = 1  # Maximum rollout length evaluated on the test split, in scans.
    return config


def segment() -> ConfigDict:
    """Returns the default config of `experiments.segment`."""
    config = _make_label_config("segment")
    config.data.points = 12_288
    # Patterns for the file or directory names of the validation split, such as `Area_5` or
    # `office_3?`. Automatic if empty.
    config.data.validation = ()
    config.data.test = ()  # Patterns for the test split, as in `data.validation`.
    # Names, merges and selects label ids, as in `2:ground,3+4+5:plants`. Predictions use a class's
    # first id. If empty, each id in the files is a class.
    config.data.classes = ()
    config.data.ignore = ()  # Label ids excluded from the loss and the metrics.
    config.data.label_field = ""  # Name of the label field, if it is not a standard one.
    _add_scan_fields(config, sensor_height=0.0, min_range=0.0)
    # Which of `unit` and `up_axis` to infer by comparing the files with `height_profile`. `--model`
    # lists those that the command does not set.
    config.data.infer = ()
    # How the training scenes' surfaces are distributed in height. Training sets it, and files are
    # compared with it to detect another unit or up axis.
    config.height_profile = ()
    # The length of a model unit in metres, to which units in file headers are converted. 0 takes
    # the unit of the training files, as in release 0.4.0.
    config.model.unit = 1.0
    # Feature dropout probability. If above 0, input files may lack features.
    config.data.drop_features = 0.0
    # Augmentation: colour jitter, as the maximum relative change of brightness, contrast and tint.
    config.data.recolour = 0.0
    # Class-balanced sampling: the probability that a tile is centred on a uniformly drawn class.
    config.data.balance = 0.0
    # Augmentation: downsamples on a random grid, with a voxel size within a factor of 1 + this
    # value. Above 0, training scenes are prepared at half the voxel size.
    config.data.voxel_jitter = 0.0
    config.data.mix = 0.0  # Augmentation: the probability of overlaying crops of two scenes.
    # Augmentation: names of the classes whose objects are pasted in from other scenes.
    config.data.paste = ()
    config.model.objects = False  # Treats each file as one object, scaled to the unit ball.
    config.model.align = False  # Rotates each scene so that its walls are axis-aligned.
    config.model.voxel = 0.05  # Voxel size for downsampling. 0 infers it from the data.
    # Input features: `colour`, `intensity`, `normals` or any other field. `auto` selects those of
    # the first three that the files have.
    config.model.features = ()
    # Means that standardise custom fields in `model.features`. Training sets them.
    config.model.means = ()
    config.model.spreads = ()  # The standard deviations that go with `model.means`.
    config.loss.overlap = 0.0  # Weight of the soft IoU loss, which is added to the cross-entropy.
    # Class weighting: the exponent of the inverse of each class's point count in the tile.
    config.loss.balance = 0.0
    config.train.epochs = 150
    # Test-time augmentation: the number of rotated passes per scene. `predict` also uses it.
    config.eval.votes = 1
    # Also evaluates the test split at point dropout rates of 0.1 to 0.6.
    config.eval.thinned = False
    config.eval.validation_examples = 16
    return config


def classify() -> ConfigDict:
    """Returns the default config of `experiments.classify`."""
    config = _make_label_config("classify")
    config.data.name = "modelnet"
    config.data.points = 1024
    # Subsampling stride of the point branch. The image branch still uses every point.
    config.model.hilbertnet.stride = 1
    config.model.hilbertnet.neighbours = 0  # If not 0, the k of kNN features in the point branch.
    # Pools the last two layers by maximum and mean, instead of the last layer by maximum.
    config.model.hilbertnet.wide = False
    config.model.head = 512  # Width of the first dense layer after global pooling.
    config.train.batch_size = 16
    config.train.dropout = 0.4  # Dropout rate in the classification head.
    config.eval.batch_size = 32
    config.eval.validation_examples = 0
    return config
