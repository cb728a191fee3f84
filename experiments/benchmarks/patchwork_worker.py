"""Runs Patchwork++ for the benchmark. A standalone script, since that needs Python 3.12.

Each line of standard input is `<sequence> <point count>`, followed by that many float32 (x, y, z).
Each reply is the call's float64 seconds, then one byte per point that is 1 above the ground.
"""

import os
import sys
import time

import numpy as np


def main() -> None:
    """Serves requests until standard input is closed."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Patchwork++ prints to standard output.
    import pypatchworkpp

    estimators = {}  # One per sequence, because it adapts its thresholds to the scans.
    while header := sys.stdin.buffer.readline():
        sequence, point_count = header.split()
        if sequence not in estimators:
            estimators[sequence] = pypatchworkpp.patchworkpp(pypatchworkpp.Parameters())
        scan = np.zeros((int(point_count), 4), np.float32, order="F")  # Its fastest layout.
        scan[:, :3] = np.frombuffer(sys.stdin.buffer.read(12 * len(scan)), "f4").reshape(-1, 3)
        start_time = time.perf_counter()
        estimators[sequence].estimateGround(scan)
        indices = estimators[sequence].getNongroundIndices()
        seconds = time.perf_counter() - start_time
        above_mask = np.zeros(len(scan), bool)
        above_mask[indices] = True
        replies.write(np.float64(seconds).tobytes() + above_mask.tobytes())
        replies.flush()


if __name__ == "__main__":
    main()
