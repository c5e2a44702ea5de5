"""The command that writes features for other tools."""

from pathlib import Path
from typing import Any

import click

from asrkit.cli.options import FOLDER, NEW_FOLDER, config_option, front_end_option, plugin_option


@click.command()
@click.argument("data", type=FOLDER)
@click.argument("out", type=NEW_FOLDER)
@config_option
@front_end_option
@plugin_option
@click.option("--allow-pipes", is_flag=True, help="Run the commands in wav.scp.")
@click.option("--nj", type=click.IntRange(1), help="Threads.  [default: the cores]")
def features(data: Path, out: Path, nj: int | None, **options: Any) -> None:
    """Write the features of DATA as feats.ark and feats.scp in OUT, with each speaker's statistics as cmvn.ark.

    With a model folder as --front-end, they are the features that this model and its Kaldi export take. With an
    encoder's name, they are its middle layer, unreduced.

    Example: asrkit features data/train mfcc/train
    """
    from asrkit.features.front_end import FrontEnd
    from asrkit.features.mfcc import MfccConfig
    from asrkit.io.audio import AudioConfig
    from asrkit.jobs import Jobs
    from asrkit.steps.features import extract_features

    front_end: FrontEnd = MfccConfig()
    audio = AudioConfig(allow_pipes=options["allow_pipes"])
    if options["configs"] or options["front_end"]:
        from asrkit.recipe.flags import settings_from_flags
        from asrkit.systems.front_ends import untrained_front_end

        settings = settings_from_flags(options)
        audio = settings.audio
        front_end = untrained_front_end(settings)
    extract_features(data, out, front_end, audio, Jobs(nj))


COMMANDS: list[click.Command] = [features]
