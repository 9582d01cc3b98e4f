"""The values of `NAME=VALUE` options, read as what their parameter expects."""

import ast
import inspect
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

# Maps a parameter's name to bool, int or float, if its annotation or default gives that type.
Kinds: TypeAlias = Mapping[str, type]

_WORDS = {"true": True, "false": False, "none": None, "null": None}
_FLAGS = dict.fromkeys(["yes", "y", "on", "t", "1"], True) | dict.fromkeys(
    ["no", "n", "off", "f", "0"], False
)
_KINDS = {"bool": bool, "int": int, "float": float}


def split_pairs(pairs: Sequence[str] | None, option: str) -> dict[str, str]:
    texts: dict[str, str] = {}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        if not (equals and (name := name.strip()).isidentifier()):
            raise ValueError(f"{option} takes name=value, got {pair!r}")
        if name in texts:
            raise ValueError(f"{option} gives {name} twice")
        texts[name] = text
    return texts


def expected_kinds(makers: Iterable[Any], defaults: Mapping[str, Any] | None = None) -> Kinds:
    """Reads the signatures of functions, or of classes and their bases. The first wins."""
    found: dict[str, type] = {}
    for maker in makers:
        bases: list[Any] = maker.mro() if isinstance(maker, type) else []
        for function in [base.__init__ for base in bases] or [maker]:
            with suppress(ValueError, TypeError):  # A compiled function may have no signature.
                for name, parameter in inspect.signature(function).parameters.items():
                    if (kind := _kind_of(parameter)) is not None:
                        found.setdefault(name, kind)
    return {name: type(value) for name, value in (defaults or {}).items()} | found


def parse_values(texts: Mapping[str, str], kinds: Kinds) -> dict[str, Any]:
    return {name: parse_value(name, text, kinds) for name, text in texts.items()}


def parse_value(name: str, text: str, kinds: Kinds) -> Any:
    """A Python literal, or true, false or none in any case. Anything else stays text.

    A flag also takes yes, no, on and off, and a number any form that `float` reads.
    """
    word, kind = text.strip().lower(), kinds.get(name)
    if word in _WORDS:
        return _WORDS[word]
    if kind is bool and word in _FLAGS:
        return _FLAGS[word]
    try:
        value = ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError):
        value = text
        if kind in (int, float):
            with suppress(ValueError):
                value = float(text)
    if kind is bool and value == text:
        raise ValueError(f"{name} is a flag, so it takes true or false, got {text!r}")
    is_whole = isinstance(value, float) and value.is_integer() and "e" in word
    return int(value) if kind is int and is_whole else value


def _kind_of(parameter: inspect.Parameter) -> type | None:
    """The parameter's type: `object` if it is not bool, int or float, and None if it is unknown."""
    if (annotation := parameter.annotation) is not parameter.empty:
        text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
        names = set(re.findall(r"\w+", text)) - {"typing", "Optional", "Union", "None"}
        if names != {"Any"}:
            return _KINDS.get(names.pop(), object) if len(names) == 1 else object
    default = parameter.default
    return None if default is None or default is parameter.empty else type(default)
