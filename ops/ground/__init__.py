"""Ground removal from LiDAR scans, after the method of Patchwork++ (Lee et al. 2022).

`zones` reduces a scan to one seed point per polar cell, `planes` fits a plane to each patch of
cells, and `segmentation` thresholds each point's height above its patch's plane.
"""

from ops.ground.segmentation import Ground

__all__ = ["Ground"]
