"""Validates the options of tensor ops before tracing, while their values are still available."""

import functools
import inspect
import reprlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, cast

import keras
import numpy as np
from keras import ops

from ops.errors import InputError
from ops.tensor import backend

# Takes an argument's value and name, and raises an `InputError` if the value is invalid.
type Validator = Callable[[Any, str], None]


def validate_options(options: Mapping[str, Any], validators: Mapping[str, Validator]) -> None:
    """Checks the name and value of each option.

    Args:
        options: The values that the caller passed, by name.
        validators: The validator of every valid option, by name.

    Raises:
        InputError: If an option is unknown or invalid.
    """
    for name, value in options.items():
        if name not in validators:
            raise InputError(f"`{name}` is not an option. Valid options: {', '.join(validators)}.")
        validators[name](value, name)


def validate_arguments[Function: Callable[..., Any]](
    validators: Mapping[str, Validator],
) -> Callable[[Function], Function]:
    """Creates a decorator that applies `validate_options` to each call.

    Args:
        validators: Validators by parameter name. Other parameters of the function are not checked.

    Returns:
        The decorator.
    """

    def wrap_function(function: Function) -> Function:
        parameter_names = list(inspect.signature(function).parameters)
        unchecked_names = set(parameter_names) - set(validators)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            values = dict(zip(parameter_names, args, strict=False)) | kwargs
            options = {name: value for name, value in values.items() if name not in unchecked_names}
            validate_options(options, validators)
            return function(*args, **kwargs)

        return cast(Function, call)

    return wrap_function


def _make_error(name: str, requirement: str, value: Any) -> InputError:
    return InputError(f"`{name}` must be {requirement}, got {reprlib.repr(value)}.")


def make_choice_validator(choices: Iterable[str]) -> Validator:
    """Creates the validator of an option that selects one of several strings.

    Args:
        choices: The valid strings.

    Returns:
        The validator.
    """

    def validate_choice(value: Any, name: str) -> None:
        if not (isinstance(value, str) and value in choices):
            raise _make_error(name, f"one of {list(choices)}", value)

    return validate_choice


def make_number_validator(
    requirement: str, predicate: Callable[[float], bool], allow_none: bool = False
) -> Validator:
    """Creates the validator of a real scalar. A traced tensor has no value, and always passes.

    Args:
        requirement: Completes the error message "`name` must be ...".
        predicate: Returns whether a number is valid.
        allow_none: Whether None is valid.

    Returns:
        The validator.
    """

    def validate_number(value: Any, name: str) -> None:
        array = backend.get_concrete_value(value)
        if array is None or (allow_none and value is None):
            return
        if array.ndim:
            raise InputError(f"`{name}` must be a scalar, got shape {list(array.shape)}.")
        if array.dtype.kind not in "iuf" or not predicate(array.item()):
            raise _make_error(name, requirement, array.item())

    return validate_number


def validate_boolean(value: Any, name: str) -> None:
    """Checks a flag that selects a code path at trace time.

    Args:
        value: The argument.
        name: Its name, for the error message.

    Raises:
        InputError: If `value` is not a Python bool, 0 or 1.
    """
    if not (isinstance(value, int) and value in (0, 1)):
        raise _make_error(name, "a Python bool", value)


def validate_mask(mask: Any, name: str) -> None:
    """Rejects weights, counts or indices that were passed as a mask.

    A traced integer mask has no values to check, and its non-zero elements count as True.

    Args:
        mask: A mask of any shape, or None.
        name: Its name, for the error message.

    Raises:
        InputError: If `mask` is neither boolean nor made of the integers 0 and 1.
    """
    if mask is None:
        return
    array = backend.get_concrete_value(mask)
    if array is None:
        dtype = keras.backend.standardize_dtype(ops.convert_to_tensor(mask).dtype)
    else:
        dtype = array.dtype.name
    if not dtype.startswith(("bool", "int", "uint")):
        cause = f"dtype {dtype}"
    elif array is not None and (invalid_values := array[~np.isin(array, (0, 1))]).size:
        cause = f"the value {invalid_values[0]}"
    else:
        return
    raise InputError(
        f"`{name}` must be boolean, or the integers 0 and 1, got {cause}. "
        "Pass True for each point and False for padding."
    )
