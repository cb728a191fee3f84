"""Bertsekas' auction algorithm with epsilon scaling, as a warm start for an exact assignment."""

import numpy as np
from numpy import int32

from ops.threads import inlined, kernel

_INITIAL_EPSILON, _MIN_EPSILON, _EPSILON_DIVISOR = 1e-2, 1e-5, 5.0  # The minimum bid increment.
_MAX_BIDS_PER_ROW = 200  # In each phase. Bounds the price wars between duplicate points.


@inlined
def _find_min_bits(float_bits: np.ndarray) -> int32:
    """Non-negative floats order like their bit patterns, and the integer minimum vectorises."""
    min_bits = int32(2**31 - 1)
    for column in range(len(float_bits)):
        min_bits = min(min_bits, int32(float_bits[column]))
    return min_bits


@kernel
def compute_prices(costs: np.ndarray) -> np.ndarray:
    """Computes column prices at which the rows of a cost matrix prefer distinct columns.

    The prices are approximate, but adding any prices to the columns preserves the optimal
    assignment.

    Args:
        costs: float32 `[N, N]`, in [0, 1].

    Returns:
        Non-negative float32 prices `[N]`.
    """
    size = len(costs)
    prices, total_costs = np.zeros(size, np.float32), np.empty(size, np.float32)
    cost_bits = total_costs.view(int32)
    epsilon = _INITIAL_EPSILON
    while epsilon >= _MIN_EPSILON and size > 1:
        owners, bid_count = np.full(size, -1), 0
        for start_row in range(size):
            row = start_row
            while row >= 0 and bid_count < _MAX_BIDS_PER_ROW * size:
                row_costs = costs[row]
                for column in range(size):
                    total_costs[column] = row_costs[column] + prices[column]
                min_bits, best_column = _find_min_bits(cost_bits), int32(size)
                for column in range(size):
                    best_column = min(
                        best_column, int32(column) if cost_bits[column] == min_bits else int32(size)
                    )
                min_cost, total_costs[best_column] = total_costs[best_column], np.inf
                cost_bits[best_column] = _find_min_bits(cost_bits)  # The second-lowest cost.
                prices[best_column] += total_costs[best_column] - min_cost + epsilon
                owners[best_column], row = row, owners[best_column]
                bid_count += 1
        prices -= prices.min()
        epsilon /= _EPSILON_DIVISOR
    return prices
