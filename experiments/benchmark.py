"""Times Point2Point against peer libraries, compares their outputs, and prints a table.

python -m experiments.benchmark
python -m experiments.benchmark --scans=DIR --shapes=A.off,B.off --only=hilbert,sinkhorn

Peers that are not installed are listed and skipped. Install them with pip install '.[benchmark]'.
"""

import pkgutil
import sys

from absl import flags

from experiments import console
from experiments.benchmarks import availability
from ops.errors import InputError

# Functions in `experiments.benchmarks`, imported on use so that --help does not load TensorFlow.
SUITES = {
    "hilbert": "geometry:benchmark_hilbert_sort",
    "sampling": "geometry:benchmark_farthest_points",
    "neighbours": "neighbours:benchmark_neighbours",
    "chamfer": "geometry:benchmark_chamfer",
    "sinkhorn": "transport:benchmark_sinkhorn",
    "large": "transport:benchmark_large_sinkhorn",
    "network": "network:benchmark_network",
    "step": "network:benchmark_training_step",
    "ground": "ground:benchmark_ground",
    "occupancy": "presets:benchmark_occupancy",
    "segmentation": "presets:benchmark_segmentation",
    "hilbertnet-table-2": "voxels:benchmark_inference",
    "hilbertnet-table-3": "voxels:benchmark_layers",
    "hilbertnet-step": "voxels:benchmark_training",
}


def _parse_flags() -> flags.FlagValues:
    values = flags.FlagValues()
    flags.DEFINE_string(
        "scans", None, "A directory of consecutive LiDAR scans. Default: simulated scans.", values
    )
    flags.DEFINE_list(
        "shapes", [], "Two mesh or dense cloud files. Default: generated meshes.", values
    )
    flags.DEFINE_list("only", list(SUITES), f"The suites to run, of {','.join(SUITES)}.", values)
    flags.DEFINE_bool(
        "sweep", False, "Add flat, clustered and duplicated clouds of several sizes.", values
    )
    flags.DEFINE_string(
        "semantickitti", None, "The SemanticKITTI directory, to score ground removal.", values
    )
    flags.DEFINE_string(
        "patchwork_python", None, "A Python 3.12 executable with pypatchworkpp installed.", values
    )
    unknown_arguments = console.parse_flags(values, sys.argv[1:], __doc__)
    unknown_arguments += [suite for suite in values.only if suite not in SUITES]
    if unknown_arguments:
        suggestion = console.suggest_name(unknown_arguments[0], SUITES)
        raise InputError(f"Unknown argument {unknown_arguments[0]}.{suggestion} See --help.")
    return values


def main() -> None:
    """Runs the selected suites, and exits with an error if an output disagrees with its check."""
    values = _parse_flags()
    console.start_tensorflow()
    from experiments.benchmarks import measure
    from experiments.benchmarks.inputs import Inputs

    suites = [
        pkgutil.resolve_name(f"experiments.benchmarks.{function_name}")
        for name, function_name in SUITES.items()
        if name in values.only
    ]
    inputs = Inputs(
        values.scans, values.shapes, values.sweep, values.semantickitti, values.patchwork_python
    )
    print(f"{measure.describe_machine()} {inputs.description}\n")
    if missing_peers := availability.list_missing_peers(values.only, values.patchwork_python):
        print(f"Skipped, as not installed: {', '.join(missing_peers)}.\n")
    if failed_workloads := measure.print_table(row for suite in suites for row in suite(inputs)):
        console.report_fatal_error(f"The outputs disagree for: {'; '.join(failed_workloads)}.")


if __name__ == "__main__":
    with console.report_user_errors():
        main()
