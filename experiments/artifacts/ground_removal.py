"""Which ground removal prepared an occupancy model's scans: `config.data.ground_removal`."""

from ml_collections import ConfigDict

from experiments import console


def get_method(config: ConfigDict) -> str:
    """Returns the config's ground removal, or "" for a task that has none."""
    return config.data.get("ground_removal", "")


def report_mismatch(subject: object, trained_method: str, current_method: str) -> None:
    """Prints a note if weights are used with another ground removal than they were trained with.

    Args:
        subject: names the model or run in the note.
        trained_method: the ground removal of the training scans.
        current_method: the ground removal of the scans that the weights now receive.
    """
    if trained_method != current_method:
        console.print_note(
            f"Note: {subject} was trained with the ground removal {trained_method}, but receives "
            f"scans from {current_method}. Metrics of the two are not comparable."
        )
