"""Trains or evaluates a shape classifier, on ModelNet40 or on one directory per class.

python -m experiments.classify --config=configs/hilbertnet_modelnet.py --config.data.root=DIR
python -m experiments.classify --config=configs/classes.py --config.data.root=DIR
python -m experiments.classify --mode=eval --model=classify-modelnet40 --config.data.root=DIR
"""

from experiments.training import command

if __name__ == "__main__":
    command.run_task("classify", __doc__)
