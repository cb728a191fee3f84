"""Trains or evaluates a semantic or part segmentation model, which labels each point.

python -m experiments.segment --config=configs/s3dis.py --config.data.root=DIR
python -m experiments.segment --config=configs/scenes.py --config.data.root=YOUR_FILES
python -m experiments.segment --config=configs/scenes.py --config.data.root=YOUR_FILES \\
    --model=segment-s3dis [--mode=eval]
"""

from experiments.training import command

if __name__ == "__main__":
    command.run_task("segment", __doc__)
