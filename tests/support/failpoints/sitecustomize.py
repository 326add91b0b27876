"""Python loads this as it starts. It installs the named sets in a broker, and in the copy jobs that it starts."""

import json
import os
import sys
from importlib import import_module

_INSTALLERS = {"broker": "install", "turnout.pipeline.copy.job": "install_in_copy_job"}

for word, installer in _INSTALLERS.items():
    for name, argument in json.loads(os.environ.get("FAILPOINTS", "{}")).items() if word in sys.orig_argv else ():
        if install := getattr(import_module(name), installer, None):
            install(argument)
