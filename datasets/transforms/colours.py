"""Detects the range of a file's colours, and converts them to [0, 1]."""

import numpy as np

DEFAULT_RANGE = (0, 255)

_UNIT_RANGE, _SIGNED_RANGE, _SIXTEEN_BIT_RANGE = (0, 1), (-1, 1), (0, 65535)
_INTEGER_RANGES = (DEFAULT_RANGE, (0, 1023), (0, 4095))
_BRIGHT_QUANTILE = 0.99
_MAX_UNIT_VALUE = 2  # Interpolation and exposure compensation overshoot 1.
_MAX_OVERSHOOT = 1.1  # The same for the other ranges, as a factor.
_MIN_NEGATIVE_FRACTION = 0.05
_MAX_NO_DATA_FRACTION = 0.9


def detect_colour_range(colours: np.ndarray) -> tuple[int, int]:
    """Detects the range in which colours are stored, from their values and not their dtype.

    Args:
        colours: `[N, 3]`, a sample of one whole file. NaN and no-data values are ignored.

    Returns:
        The values of black and of white: 0 to 1, 255, 1023, 4095 or 65535, or -1 to 1.
    """
    values = colours[(colours > -1) & (colours != 0) & (colours <= _SIXTEEN_BIT_RANGE[1])]
    is_saturated = values == _SIXTEEN_BIT_RANGE[1]
    if not len(values):
        return DEFAULT_RANGE
    if is_saturated.mean() > _MAX_NO_DATA_FRACTION:
        return _SIXTEEN_BIT_RANGE
    values = values[~is_saturated]
    bright_value = np.quantile(values, _BRIGHT_QUANTILE, method="higher")
    if bright_value < _MAX_UNIT_VALUE:
        return _SIGNED_RANGE if np.mean(values < -0.1) > _MIN_NEGATIVE_FRACTION else _UNIT_RANGE
    if not (values % 256).any() or not (values % 257).any():  # 8-bit colours, widened.
        return _SIXTEEN_BIT_RANGE
    fitting_ranges = (
        bounds for bounds in _INTEGER_RANGES if bright_value <= _MAX_OVERSHOOT * bounds[1]
    )
    return next(fitting_ranges, _SIXTEEN_BIT_RANGE)


def convert_colours(colours: np.ndarray, colour_range: tuple[int, int]) -> None:
    """Scales colours to [0, 1] in place, the one range that is unambiguous in a dark tile too.

    Args:
        colours: float `[N, 3]`. Values far outside `colour_range` mark no data, and become NaN.
        colour_range: the result of `detect_colour_range`. More than 8 bits are truncated to 8.
    """
    black, white = colour_range
    if white > DEFAULT_RANGE[1]:
        colours /= (white + 1) / 256
        np.floor(colours, out=colours)
    elif black:
        colours -= black
    colours /= min(white - black, DEFAULT_RANGE[1])
    if not 0 <= colours.min(initial=0) <= colours.max(initial=0) <= 1:
        colours[(colours <= -1) | (colours > 4)] = np.nan
        np.clip(colours, 0, 1, out=colours)
