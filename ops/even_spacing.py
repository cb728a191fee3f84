"""The index arithmetic of even subsampling, for NumPy arrays and tensors alike."""

from typing import Any

_RADIX = 64
_DIGIT_COUNT = 4


def scale_indices(indices: Any, input_count: Any, output_count: Any) -> Any:
    """Computes `indices * input_count // output_count` exactly, without int32 overflow.

    It is long multiplication in base 64, reduced modulo `output_count` after each digit, so the
    carry stays below `128 * output_count`. It uses only `+`, `*`, `//` and `%`.

    Args:
        indices: an integer array or tensor, with values in `[0, output_count)`.
        input_count: a non-negative integer or scalar tensor.
        output_count: a positive integer or scalar tensor. At most 2^24 (16,777,216) for int32.

    Returns:
        Indices in `[0, input_count)`, with the shape and dtype of `indices`.
    """
    remainder = input_count % output_count
    quotient = carry = 0
    for exponent in reversed(range(_DIGIT_COUNT)):
        digit, remainder = remainder // _RADIX**exponent, remainder % _RADIX**exponent
        carry = carry * _RADIX + indices * digit
        quotient = quotient * _RADIX + carry // output_count
        carry = carry % output_count
    return indices * (input_count // output_count) + quotient
