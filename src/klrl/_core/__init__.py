"""The compiled core for this CPU."""

from klrl._core._dispatch import load_core

globals().update({name: value for name, value in vars(load_core()).items() if name[0] != "_"})
