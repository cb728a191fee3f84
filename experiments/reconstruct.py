"""Trains or evaluates a point cloud autoencoder.

python -m experiments.reconstruct --config=configs/demo.py
python -m experiments.reconstruct --config=configs/shapenet.py --config.data.root=DIR
python -m experiments.reconstruct --mode=eval --workdir=runs/shapenet
"""

from experiments.training import command

if __name__ == "__main__":
    command.run_task("reconstruct", __doc__)
