"""Finds calls, records and stored names by walking the package, wherever they have moved to."""

import ast
import functools
import importlib
import inspect
import pkgutil
import re
from pathlib import Path
from pkgutil import resolve_name

import msgspec

import turnout
from tests.released import classes

_STORED_NAME = re.compile(r"turnout[./]\w|_pulsar\.|/turnout/|(/admin/v2/migrations)?/internal/")


@functools.cache
def modules():
    names = (each.name for each in pkgutil.walk_packages(turnout.__path__, "turnout."))
    return [importlib.import_module(name) for name in names if not name.endswith("__main__")]


def _globals():
    return [value for module in modules() for name, value in vars(module).items() if not name.startswith("__")]


@functools.cache
def calls():
    """By the name that is sent."""
    kind, found = resolve_name(classes.OWNER_CALL), {}
    for call in (value for value in _globals() if isinstance(value, kind)):
        assert found.setdefault(call.name, call) is call, f"two calls are named {call.name!r}"
    return found


def record_classes():
    """Those that carry a format version, and any other that is named in a call of `records.decode`."""
    base = resolve_name(classes.VERSIONED)
    found = {value for value in _globals() if inspect.isclass(value) and issubclass(value, base)}
    for module in (each for each in modules() if each.__file__.endswith(".py")):
        source = Path(module.__file__).read_text()
        for node in ast.walk(ast.parse(source)) if "json_records.decode" in source else ():
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "json_records.decode":
                named = (vars(module).get(ast.unparse(argument)) for argument in node.args)
                found |= {each for each in named if inspect.isclass(each) and issubclass(each, msgspec.Struct)}
    return found


def stored_names():
    """The constants that are a metadata path, a property's key, a ledger's label or the start of a private route."""
    paths = {value for name, value in vars(resolve_name(classes.PATHS)).items() if name.isupper()}
    return {each for each in _globals() if isinstance(each, str) and (each in paths or _STORED_NAME.match(each))}
