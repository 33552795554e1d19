import pytest

import tapecast
from tapecast import InputError, errors
from tapecast.trading.options import BacktestOptions


@pytest.fixture(autouse=True)
def _in_python(monkeypatch):
    monkeypatch.setattr(errors, "_in_command", False)


@pytest.mark.parametrize(
    ("written", "in_python"),
    [
        (["--test-from"], "`test_from`"),
        (["--market"], "`market`"),
        (["--overwrite"], "`overwrite=True`"),
        (["--column", "close=Settle"], "`columns={'close': 'Settle'}`"),
    ],
)
def test_commands_name_flags_and_python_names_keywords(written, in_python):
    assert errors.option(*written) == in_python
    with errors.naming_flags():
        assert errors.option(*written) == " ".join(written)


def test_a_real_mistake_names_the_keyword_and_keeps_the_users_text():
    with pytest.raises(InputError, match="`date` --seed is not a date"):
        tapecast.read("bars.csv", date="--seed")


def test_two_names_of_a_keyword_clash_only_if_both_have_a_value():
    assert BacktestOptions.of(model=None, models="a").model == "a"
    assert BacktestOptions.of(model="a", models=None).model == "a"
    with pytest.raises(InputError, match="mean the same"):
        BacktestOptions.of(model="a", models="b")
