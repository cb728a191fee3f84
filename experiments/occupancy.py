"""Trains or evaluates a predictor of the next LiDAR scan's occupancy.

python -m experiments.occupancy --config=configs/kitti.py --config.data.root=DIR
python -m experiments.occupancy --config=configs/kitti_merged.py --config.data.root=DIR
python -m experiments.occupancy --mode=eval --model=occupancy-kitti --config.data.root=DIR
"""

from experiments.training import command

if __name__ == "__main__":
    command.run_task("occupancy", __doc__)
