"""Laying out the recipes for a user who installed the package."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from asrkit.errors import AsrkitError
from asrkit.io.files import write_text
from asrkit.progress import log

_PARTS = ("run.sh", "recipes", "local", "conf")


def lay_out(folder: Path) -> None:
    """Copy the orchestration into a folder, with a path.sh that names this Python."""
    package = Path(__file__).parents[1]
    source = package / "template" if (package / "template").is_dir() else package.parent
    if taken := [name for name in (*_PARTS, "path.sh") if os.path.lexists(folder / name)]:
        raise AsrkitError(f"{folder}: already holds {', '.join(taken)}. Name another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for name in _PARTS[1:]:
        shutil.copytree(source / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copyfile(source / "run.sh", folder / "run.sh")
    (folder / "run.sh").chmod(0o755)
    write_text(folder / "path.sh", f"ASRKIT_PYTHON=${{ASRKIT_PYTHON:-{shlex.quote(sys.executable)}}}\n")
    log.info(f"Now run: cd {shlex.quote(str(folder))} && ./run.sh")
