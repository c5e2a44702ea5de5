"""Imports point one way."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "asrkit"
LAYERS = [
    "errors progress config caches interrupts plugins english",
    "compiled jobs io",
    "data workdir",
    "lang gmm tree scoring",
    "features encoder hmm g2p",
    "transforms",
    "model",
    "adapt phone_pairs",
    "decode",
    "recognizer",
    "corpus export report review",
    "training",
    "systems",
    "steps",
    "recipe",
    "api",
    "cli",
    "__main__",
]
HEAVY_LIBRARIES = {
    *("av", "certifi", "dask", "distributed", "hmmlearn", "joblib", "kaldifst", "kaldiio", "matplotlib", "numba"),
    *("num2words", "praatio", "python_speech_features", "scipy", "sklearn", "soundfile", "soxr", "tqdm"),
    *("huggingface_hub", "safetensors", "torch", "transformers", "jinja2", "psutil", "ctypes", "threadpoolctl"),
    *("PIL", "pympi", "webvtt"),
}


def module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")


MODULES = {
    module_name(path): ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py") if "template" not in path.parts
}


def imported(nodes):
    """The modules that these statements import, whether at the top, in a function or for type checking."""
    names = set()
    for node in nodes:
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            members = (f"{node.module}.{alias.name}" for alias in node.names)
            names |= {member if member in MODULES else node.module for member in members}
    return names


def own_imports(name):
    # The package itself gives its version, and loads the API on first use.
    return {other for other in imported(ast.walk(MODULES[name])) if other in MODULES and "asrkit" not in (name, other)}


def part(name):
    return name.split(".")[1]


def test_imports_point_down_the_layers():
    height = {name: index for index, names in enumerate(LAYERS) for name in names.split()}
    pairs = [(name, other) for name in MODULES for other in own_imports(name)]
    assert not [pair for pair in pairs if height[part(pair[1])] > height[part(pair[0])]]


def test_no_cycle_among_modules_or_among_folders():
    TopologicalSorter({name: own_imports(name) for name in MODULES}).prepare()
    folders = {}
    for name in MODULES.keys() - {"asrkit"}:
        folders.setdefault(part(name), set()).update({*map(part, own_imports(name))} - {part(name)})
    TopologicalSorter(folders).prepare()


def loads_heavy_library(name):
    if name not in MODULES:
        return name.partition(".")[0] in HEAVY_LIBRARIES
    top = [node for statement in MODULES[name].body if not isinstance(statement, ast.If) for node in _eager(statement)]
    return any(loads_heavy_library(other) for other in imported(top) if other != "asrkit")


def _eager(statement):
    return statement.body if isinstance(statement, ast.Try) else [statement]


def test_an_import_in_a_function_delays_a_heavy_library():
    """Commands are exempt: they delay everything, so that `--help` is instant."""
    late = [
        (name, other)
        for name, tree in MODULES.items()
        for function in ast.walk(tree)
        if isinstance(function, ast.FunctionDef) and not name.startswith("asrkit.cli")
        for other in imported(ast.walk(function))
    ]
    assert late and not [pair for pair in late if not loads_heavy_library(pair[1])]
