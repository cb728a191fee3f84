"""Builds the Keras model that a config describes, the baselines included."""
