"""A user's own Python files. One is run only because its name was given on the command line."""

import importlib.util
import sys
from collections.abc import Iterable
from importlib.machinery import SourceFileLoader
from pathlib import Path


def load_plugins(paths: Iterable[Path]) -> None:
    """Run each file as a module, so that it can register transforms and front ends."""
    for path in paths:
        loader = SourceFileLoader(f"asrkit_plugin_{path.stem}", str(path.resolve()))
        specification = importlib.util.spec_from_file_location(loader.name, loader.path, loader=loader)
        assert specification
        sys.modules[loader.name] = importlib.util.module_from_spec(specification)
        loader.exec_module(sys.modules[loader.name])
