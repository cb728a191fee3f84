"""Classifies the exceptions that format libraries raise."""

_MAX_MESSAGE_LENGTH = 200


def is_failure(error: BaseException) -> bool:
    """Distinguishes failures from interrupts and exits.

    Args:
        error: a caught exception.

    Returns:
        Whether it is an `Exception` or a Rust panic.
    """
    # PyO3 derives a panic from BaseException, and does not export the class.
    return isinstance(error, Exception) or type(error).__name__ == "PanicException"


def describe_failure(error: BaseException) -> str:
    """Formats an exception for use within an error message.

    Args:
        error: a caught exception.

    Returns:
        Its message as one short line without a final full stop, or else its class name.
    """
    message = " ".join(str(error).split())[:_MAX_MESSAGE_LENGTH].rstrip(".")
    return message or type(error).__name__
