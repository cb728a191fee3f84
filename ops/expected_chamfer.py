"""The expected Chamfer distance when each point is kept with a probability p set by its score.

With d the distance to the nearest target, and each target's candidates in order of distance:

    sum(p_i d_i) / sum(p_i)  +  mean over targets of  sum_k d_k p_k prod_{j < k} (1 - p_j)

The probabilities sum to the number of targets. This is a differentiable relaxation of top-k
selection by score.
"""

from keras import ops

from ops import chamfer
from ops.tensor.backend import Tensor

_CANDIDATE_COUNT = 12  # Per target.
POINT_COUNT_MULTIPLE = _CANDIDATE_COUNT * chamfer.SEGMENT_LENGTH  # Must divide the point count.
# If all candidates are dropped, the nearest point is about this times as far as the last candidate.
_FALLBACK_DISTANCE_RATIO = 1.5
_BISECTION_STEPS = 14


def compute_keep_probabilities(scores: Tensor, keep_count: int) -> Tensor:
    """Computes sigmoid(scores - threshold), with the threshold at which they sum to `keep_count`.

    Args:
        scores: `[N]` logits.
        keep_count: The expected number of points to keep, below N.

    Returns:
        `[N]` probabilities. Their gradient includes the threshold's dependence on `scores`.
    """
    detached = ops.stop_gradient(scores)
    low, high = ops.min(detached) - 8, ops.max(detached) + 8
    for _ in range(_BISECTION_STEPS):
        threshold = (low + high) / 2
        is_too_low = ops.sum(ops.sigmoid(detached - threshold)) > keep_count
        low, high = ops.where(is_too_low, threshold, low), ops.where(is_too_low, high, threshold)
    probabilities = ops.sigmoid(detached - threshold)
    delta = scores - detached
    derivatives = probabilities * (1 - probabilities)
    # The added term is 0, and carries the gradient given by the implicit function theorem.
    return probabilities + derivatives * (
        delta - ops.sum(derivatives * delta) / (ops.sum(derivatives) + 1e-12)
    )


def _compute_norms(offsets: Tensor) -> Tensor:
    return ops.sqrt(ops.sum(ops.square(offsets), axis=-1) + 1e-10)


def _compute_pair_distance(points: Tensor, scores: Tensor, targets: Tensor) -> Tensor:
    detached = ops.stop_gradient(points)
    probabilities = compute_keep_probabilities(scores, targets.shape[0])
    point_distances = _compute_norms(
        points - ops.take(targets, chamfer.find_nearest(detached, targets), axis=0)
    )
    # A stride of k along the curve gives k uniform subsamples, so their k nearest points
    # approximate the k nearest neighbours.
    indices = [
        chamfer.find_nearest(targets, detached[i::_CANDIDATE_COUNT]) * _CANDIDATE_COUNT + i
        for i in range(_CANDIDATE_COUNT)
    ]
    candidates = ops.take(
        ops.concatenate([points, probabilities[:, None]], axis=1), ops.stack(indices), axis=0
    )
    distances = _compute_norms(candidates[..., :-1] - targets)
    candidate_probabilities = candidates[..., -1]
    log_dropped = ops.log(1.0001 - candidate_probabilities)
    sort_keys = distances + 1e-7 * ops.arange(_CANDIDATE_COUNT, dtype="float32")[:, None]
    log_nearer_dropped = sum(
        ops.where(sort_keys[i] < sort_keys, log_dropped[i], 0.0) for i in range(_CANDIDATE_COUNT)
    )
    candidate_term = ops.sum(
        distances * candidate_probabilities * ops.exp(log_nearer_dropped), axis=0
    )
    all_dropped = ops.exp(ops.sum(log_dropped, axis=0))
    fallback_term = all_dropped * _FALLBACK_DISTANCE_RATIO * ops.max(distances, axis=0)
    forward_distance = ops.sum(probabilities * point_distances) / ops.sum(probabilities)
    return forward_distance + ops.mean(candidate_term + fallback_term)


def compute_distance(points: Tensor, scores: Tensor, targets: Tensor) -> Tensor:
    """Computes the expected Chamfer distance between a random subset of `points` and `targets`.

    Args:
        points: `[B, N, D]` Hilbert-sorted points, with a static B and N a multiple of
            `POINT_COUNT_MULTIPLE`.
        scores: `[B, N]` logits of keeping each point.
        targets: `[B, M, D]` points, with M < N and M a multiple of `chamfer.SEGMENT_LENGTH`.

    Returns:
        `[B]` distances in the "sum" convention, differentiable in `points` and `scores`.
    """
    return ops.stack(
        [_compute_pair_distance(points[i], scores[i], targets[i]) for i in range(points.shape[0])]
    )
