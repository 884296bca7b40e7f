"""The medial wall of FreeSurfer's template fsaverage5: the vertices that its `cortex.label` leaves out.

The template and its labels are the work of FreeSurfer's authors, at the Martinos Center for Biomedical Imaging.
"""

import numpy as np
from scipy.sparse.csgraph import connected_components

from pyrogrove.datasets.geometry.mesh import Mesh

#: The wall's outermost vertices, counted from 0. They form a closed loop.
_RIMS = {
    "left": """
        161 328 358 505 602 640 677 794 796 967 1103 1313 1335 1336 1344 1345 1430 1436 1728 1794 1962 2160
        2410 2413 2422 2423 2429 2431 2433 2443 2556 2715 2904 2905 3250 3251 3347 3349 3350 3356 4303 4304
        4305 4307 4392 4394 4395 4747 4749 4758 4759 4764 4881 5378 5387 5407 5409 5433 5434 5441 5442 5444
        5448 5450 5451 5465 5476 5477 5725 5746 5828 5829 6381 6595 6596 6973 6974 6975 6976 7005 7013 7025
        7026 7027 7029 7180 7192 7361 7362 7363 7869 7870 7871 7873 7892 7912 7913 8022 8475 8480 8483 8592
        9027 9035 9037 9046 9047 9048 9185 9784 9787 9794 9819 9824 9826 9827 9845 9852 9854 9855 9856 9858
        9871 9887 9901 10223
    """,
    "right": """
        128 280 324 398 547 753 815 1356 1361 1512 1515 1516 1646 1735 2235 2236 2287 2288 2437 2438 2457
        2470 2735 2737 3128 3129 3282 3481 3482 3486 3700 3702 3704 3724 3725 3726 3852 3881 3883 3884 4151
        4152 4156 4180 4181 5065 5076 5077 5078 5083 5428 5429 5450 5451 5496 5504 5505 5507 5508 5530 5962
        5964 5977 6075 6227 6229 6230 6231 6784 7002 7003 7048 7051 7060 7061 7062 7373 7374 7683 7684 7709
        7713 7714 7890 7933 8280 8282 8290 8291 8292 8320 8321 9269 9332 9333 9334 9337 9338 9339 9340 9341
        9417 9418 9425 9844 9849 9850 9851 9866 9868 9872 9881 9882 9883 9884 9887 9888 9889 9890 9919 9920
        9921 9924 9925 9934 9966
    """,
}


def medial_wall(hemisphere: Mesh) -> np.ndarray:
    """Return which vertices lie on the rim or within it: 888 on the left, and 881 on the right."""
    wall = np.isin(np.arange(len(hemisphere.cortex)), np.array(_RIMS[hemisphere.sides[0]].split(), int))
    piece = connected_components(hemisphere.links()[~wall][:, ~wall])[1]
    wall[~wall] = piece != np.bincount(piece).argmax()
    return wall
