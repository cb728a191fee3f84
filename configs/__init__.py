"""One file per experiment, values only. `base.py` defines and documents each field."""
