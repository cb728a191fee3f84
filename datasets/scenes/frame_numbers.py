"""Parses the numbers in scan names: counters, ids, timestamps and date-times."""

import datetime
import itertools
import re
import statistics
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

# 2021-10-18-14-31-30, whose components may be unpadded, or 20211018T143130 and its fraction.
_DATE_TIME_PATTERN = re.compile(
    r"((?:19|20)\d\d)[-_.](\d\d?)[-_.](\d\d?)[-_ T]+(\d\d?)[-_.:h](\d\d?)[-_.:m](\d\d?)(?!\d)"
    r"|((?:19|20)\d\d)[-_.]?(0\d|1[0-2])[-_.]?([0-3]\d)[-_ T]*([0-2]\d)[-:]?([0-5]\d)[-:]?([0-5]\d)"
)
_TIME_OF_DAY_PATTERN = re.compile(r"(?<!\d[-_.:])([0-2]\d)[-:]([0-5]\d)[-:]([0-5]\d)(?!\d)")
_NUMBER_PATTERN = re.compile(
    rf"(?:{_DATE_TIME_PATTERN.pattern}|{_TIME_OF_DAY_PATTERN.pattern})\d*(?:\.\d+)?|\d+(?:\.\d+)?"
)
_FRACTION_SEPARATORS = ("_", "-", ",", ":", "s_", "s")
_MIN_TIMESTAMP = 10**8  # In seconds since 1970, this is 1973.
_NANOSECOND_DIGITS = 9
_MAX_STEP_RATIO = Decimal("1.5")  # Relative to the nominal step. A longer step is a gap.


class NumberField(NamedTuple):
    """One number in each of N names that have the same text around their numbers.

    Attributes:
        prefix: the text between the previous number and this one.
        values: the N values. Date-times are in seconds.
        digits: the N values as they are written.
        is_time: whether the values are timestamps, as opposed to counters or ids.
    """

    prefix: str
    values: list[Decimal]
    digits: list[str]
    is_time: bool

    @property
    def distinct_count(self) -> int:
        """The number of distinct values."""
        return len(set(self.values))

    @property
    def width(self) -> int:
        """The greatest number of characters of a value."""
        return max(map(len, self.digits))

    @property
    def is_counter(self) -> bool:
        """Whether most of the distinct values follow each other in steps of 1."""
        steps = compute_steps(sorted(set(self.values)))
        return bool(steps) and not self.is_time and statistics.median_low(steps) == 1


def compute_steps(values: Sequence[Decimal]) -> list[Decimal]:
    """Computes the differences of adjacent values.

    Args:
        values: N values.

    Returns:
        The N - 1 differences.
    """
    return [later - earlier for earlier, later in itertools.pairwise(values)]


def detect_gaps(values: Sequence[Decimal]) -> list[bool]:
    """Detects missing frames. The nominal step is 1 if a counter has it, and else the median.

    Args:
        values: the counters or timestamps of N frames, in frame order.

    Returns:
        For each of the N - 1 steps, whether it is much longer than the nominal one, or negative.
    """
    steps = compute_steps(values)
    has_unit_step = 1 in steps and all(step % 1 == 0 for step in steps)
    nominal_step = 1 if has_unit_step or not steps else statistics.median_low(steps)
    return [not 0 <= step <= _MAX_STEP_RATIO * nominal_step for step in steps]


def split_stem(stem: str) -> tuple[tuple[str, ...], list[str]]:
    """Separates the numbers of a name from its text. A date-time or a decimal is one number.

    Args:
        stem: a file name without its suffix.

    Returns:
        The K + 1 texts before, between and after the numbers, and the K numbers.
    """
    matches = list(_NUMBER_PATTERN.finditer(stem))
    bounds = [0, *(bound for match in matches for bound in match.span()), len(stem)]
    texts = tuple(stem[start:stop] for start, stop in itertools.batched(bounds, 2, strict=True))
    return texts, [match[0] for match in matches]


def _parse_date_time(digits: str) -> Decimal | None:
    """Returns the seconds of a date-time or a time of day, or None for any other number."""
    match = _DATE_TIME_PATTERN.match(digits) or _TIME_OF_DAY_PATTERN.match(digits)
    if not match:
        return None
    *date, hours, minutes, seconds = (int(group) for group in match.groups() if group)
    try:
        day_count = datetime.date(*date).toordinal() if date else 0
    except ValueError:
        return None
    fraction = Decimal(f"0.{digits[match.end() :].replace('.', '')}")
    return ((day_count * 24 + hours) * 60 + minutes) * 60 + seconds + fraction


def _add_fractions(seconds: Sequence[Decimal], fractions: Sequence[str]) -> list[Decimal]:
    """Adds counts of milli-, micro- or nanoseconds, which may be unpadded."""
    width = max(map(len, fractions))
    scale = 10 ** (width if len(set(map(len, fractions))) == 1 else -(-width // 3) * 3)
    return [
        second + Decimal(fraction) / scale
        for second, fraction in zip(seconds, fractions, strict=True)
    ]


def _measure_irregularity(values: Sequence[Decimal]) -> Decimal:
    steps = compute_steps(sorted(set(values)))
    return max(steps) / min(steps) if steps else Decimal(1)


def _parse_decimals(digits: Sequence[str]) -> list[Decimal]:
    values = list(map(Decimal, digits))
    seconds, fractions = zip(*(f"{text}.0".split(".")[:2] for text in digits), strict=True)
    if max(map(len, fractions)) == _NANOSECOND_DIGITS:  # Such as 7.50000000 for 7 s and 50 ms.
        unpadded_values = _add_fractions(list(map(Decimal, seconds)), fractions)
        return min(values, unpadded_values, key=_measure_irregularity)
    return values


def _parse_field(prefix: str, digits: list[str]) -> NumberField:
    date_times = [value for value in map(_parse_date_time, digits) if value is not None]
    if len(date_times) == len(digits):
        return NumberField(prefix, date_times, digits, is_time=True)
    # An invalid date-time still has separators.
    values = _parse_decimals([re.sub(r"[^\d.]|\.(?=.*\.)", "", text) for text in digits])
    is_time = min(values) >= _MIN_TIMESTAMP or any(value % 1 for value in values)
    return NumberField(prefix, values, digits, is_time)


def _merge_fraction(seconds: NumberField, fraction: NumberField) -> NumberField | None:
    """Returns the timestamps if two fields are `<seconds>_<fraction of a second>`, or else None."""
    if (
        fraction.prefix not in _FRACTION_SEPARATORS
        or not 2 <= fraction.width <= _NANOSECOND_DIGITS
        or any(value % 1 for value in seconds.values)
        or not all(map(str.isdecimal, fraction.digits))
        or fraction.is_counter
    ):
        return None
    values = _add_fractions(seconds.values, fraction.digits)
    is_id = seconds.prefix[-1:].isalpha() and not seconds.is_time  # Such as the 1 of os1.
    min_width = 3 if seconds.is_time else _NANOSECOND_DIGITS
    if is_id or fraction.width < min_width:
        # Without other evidence, a fraction is a number that wraps around at a regular step.
        ordered = sorted(set(values))
        steps_by_wrap: dict[bool, list[Decimal]] = {False: [], True: []}
        for earlier, later in itertools.pairwise(ordered):
            steps_by_wrap[int(earlier) != int(later)].append(later - earlier)
        if not all(steps_by_wrap.values()):
            return None
        inner_step, wrapping_step = map(statistics.median_low, steps_by_wrap.values())
        if wrapping_step > _MAX_STEP_RATIO * inner_step:
            return None
    return seconds._replace(values=values, is_time=True)


def parse_fields(texts: Sequence[str], numbers: Sequence[Sequence[str]]) -> list[NumberField]:
    """Interprets the numbers of N names with the same text, by evidence from all of them.

    Args:
        texts: the K + 1 texts of `split_stem`.
        numbers: the K numbers of each name.

    Returns:
        At most K fields, because seconds and their fraction become one.
    """
    fields: list[NumberField] = []
    for prefix, digits in zip(texts, zip(*numbers, strict=True), strict=False):
        field = _parse_field(prefix, list(digits))
        if fields and (timestamps := _merge_fraction(fields[-1], field)):
            fields[-1] = timestamps
        else:
            fields.append(field)
    return fields
