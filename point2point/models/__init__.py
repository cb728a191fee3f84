"""The backbone and the task models."""

from point2point.models.autoencoder import Autoencoder, Reconstructor
from point2point.models.backbones import backbone
from point2point.models.forecaster import Forecaster, build_multi_scan_predictor, translator
from point2point.models.label_models import Classifier, Segmenter
from point2point.models.neighbour_network import build_neighbour_backbone

__all__ = [
    "Autoencoder",
    "Classifier",
    "Forecaster",
    "Reconstructor",
    "Segmenter",
    "backbone",
    "build_multi_scan_predictor",
    "build_neighbour_backbone",
    "translator",
]
