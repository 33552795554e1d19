import pickle

import pytest

import tapecast
from tapecast import InputError, errors


@pytest.fixture(autouse=True)
def _in_python(monkeypatch):
    monkeypatch.setattr(errors, "_in_command", False)


@pytest.mark.parametrize(
    ("written", "in_python"),
    [
        ("No day lies between --test-from and --test-to.", "No day lies between `test_from` and `test_to`."),
        ("The data's one --target isn't the --market.", "The data's one `targets` isn't the `index`."),
        ("It exists (pass --overwrite).", "It exists (pass `overwrite=True`)."),
        ("Name it with --column close=Settle.", "Name it with `columns={'close': 'Settle'}`."),
    ],
)
def test_python_callers_read_keywords(written, in_python):
    assert str(InputError(written)) == in_python


@pytest.mark.parametrize(
    "text",
    ["a--seed.csv", "--seed.csv", "data/--top/a.csv", "--top/a.csv", "'x --seed y'", '"it\'s --top"', "-- 5"],
)
def test_a_users_text_stays(text):
    assert str(InputError(f"Cannot read {text} with --date.")) == f"Cannot read {text} with `date`."


def test_a_real_mistake_names_the_keyword():
    with pytest.raises(InputError, match="`date` soon is not a date"):
        tapecast.read("bars.csv", date="soon")


def test_an_error_from_a_worker_names_the_flag_in_a_command():
    sent = pickle.dumps(InputError("Lower --train-days."))
    with errors.naming_flags():
        assert str(pickle.loads(sent)) == "Lower --train-days."
