"""Options as people type them."""

import pytest

from klrl.cli.environments import env_kinds
from klrl.cli.options import count_option
from klrl.cli.values import expected_kinds, parse_value

pytestmark = pytest.mark.portable


class Base:
    def __init__(self, flag=True, maybe: "bool | None" = None, label="a", size=3, gain=1.0):
        pass


class Derived(Base):
    def __init__(self, mode: str | None = None, **options):
        pass


KINDS = expected_kinds([Derived], {"registered": False})


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        *[("flag", text, False) for text in ("no", "OFF", "false ", " False", "0", "n")],
        ("flag", "Yes", True),
        ("maybe", "off", False),
        ("maybe", "none", None),
        ("registered", "on", True),
        ("label", "no", "no"),
        ("label", "a b ", "a b "),
        ("mode", "off", "off"),
        ("unknown", "false ", False),
        ("unknown", "{[]: 1}", "{[]: 1}"),
        ("size", "1e3", 1000),
        ("size", "2.5", 2.5),
        ("gain", "1e3", 1000.0),
        ("gain", "inf", float("inf")),
    ],
)
def test_a_value_is_read_as_its_parameter_expects(name, text, value):
    parsed = parse_value(name, text, KINDS)
    assert (parsed, type(parsed)) == (value, type(value))


def test_a_misspelled_flag_is_refused():
    with pytest.raises(ValueError, match=r"is_slippery is a flag.*'flase'"):
        parse_value("is_slippery", "flase", env_kinds("FrozenLake-v1"))


@pytest.mark.parametrize("text", ["100000", "1e5", "1E+5", "100_000", "100,000", "100k", "0.1M"])
def test_a_count_in_any_form(text):
    assert count_option("").parser(text) == 100_000


@pytest.mark.parametrize("text", ["0", "-5", "1.5", "1,5", "1e99", "nan", "", "many"])
def test_what_is_no_count_is_refused(text):
    with pytest.raises(Exception, match="not a whole number from 1"):
        count_option("").parser(text)
