"""The suites of `experiments.benchmark`. The `benchmark` extra installs the peer libraries.

Each suite is a `benchmark_*` function that takes `inputs.Inputs` and yields `measure.Measurement`s.
"""
