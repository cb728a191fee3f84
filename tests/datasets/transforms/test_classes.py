import pytest

from datasets.transforms import classes
from ops.errors import InputError


@pytest.mark.parametrize(
    ("specifications", "message"),
    [
        (["roof"], "must have the form ID:NAME.*'roof'"),
        (["1:a", "2:a"], "class '2:a' repeats"),
        (["1+2:a", "2:b"], "class '2:b' repeats"),
    ],
)
def test_parse_classes_rejects_malformed_and_duplicate_entries(specifications, message):
    with pytest.raises(InputError, match=message):
        classes.parse_classes(specifications)
