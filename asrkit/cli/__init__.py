"""The `asrkit` command. Its modules import only click at the top, so that `--help` is instant."""

import atexit
import gc
import logging
import os
import sys

import click

from asrkit import __version__
from asrkit.caches import temporary_cache_folder
from asrkit.cli import data, export, features, g2p, lde, models, recipe, score, train, transforms
from asrkit.errors import AsrkitError
from asrkit.interrupts import ending_on_signals


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__)
def asrkit() -> None:
    """GMM-HMM speech recognition with discriminant feature transforms."""


for module in (data, export, features, g2p, lde, models, recipe, score, train, transforms):
    for command in module.COMMANDS:
        asrkit.add_command(command)


def main(command: click.Command = asrkit) -> None:
    """Run a command, turning what a user can mend into a message and exit status 1."""
    # Work is shared out by shard, so BLAS threads would only compete, and would make sums depend on the core count.
    for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        os.environ[variable] = "1"
    # With no home to write in, matplotlib would complain and list the fonts again in every run.
    if not os.access(os.environ.get("HOME", ""), os.W_OK) and (cache := temporary_cache_folder()):
        os.environ.setdefault("MPLCONFIGDIR", str(cache / "matplotlib"))
    # Importing numba makes many objects that live to the end. Sweeping them, also at exit, costs a tenth of a second.
    gc.set_threshold(200_000, 50, 50)
    atexit.register(gc.freeze)
    logger = logging.getLogger("asrkit")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    try:
        with ending_on_signals():
            command()
    except AsrkitError as error:
        sys.exit(f"asrkit: {error}")
    except OSError as error:
        sys.exit(f"asrkit: {error.filename or 'input or output'}: {error.strerror or error}. Mend that and run again.")
