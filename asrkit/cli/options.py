"""Options and kinds of path that several commands share."""

from pathlib import Path

import click

from asrkit.plugins import load_plugins

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
NEW_FOLDER = click.Path(file_okay=False, path_type=Path)
TIMED_FORMATS = ["textgrid", "eaf", "ctm", "json", "srt", "vtt"]

plugin_option = click.option(
    "--plugin",
    type=FILE,
    multiple=True,
    expose_value=False,
    callback=lambda context, parameter, paths: load_plugins(paths),
    help="A Python file of yours to run first, which registers transforms or front ends.",
)
config_option = click.option("--config", "configs", type=FILE, multiple=True, help="TOML settings; later files win.")
front_end_option = click.option(
    "--front-end", metavar="MODEL", help="An encoder's Hugging Face name or folder.  [default: mfcc]"
)
channel_option = click.option(
    "--channel", type=click.IntRange(min=0), help="Of audio with several, from 0.  [default: the first with speech]"
)
tier_option = click.option(
    "--tier", "tiers", multiple=True, help="Read this tier of TextGrids or ELAN files.  [default: all that hold speech]"
)
language_option = click.option(
    "--language", metavar="CODE", help="For numbers, such as de.  [default: judged from the lexicon]"
)
formats_option = click.option(
    "--format",
    "formats",
    type=click.Choice(TIMED_FORMATS, case_sensitive=False),
    multiple=True,
    help="Of each recording's file. May be repeated.  [default: textgrid]",
)
reference_option = click.option("--reference", type=FOLDER, help="Score the boundaries against these TextGrids.")
source_option = click.option(
    "--source", type=click.Choice(["audio", "features"]), help="Read wav.scp or feats.scp, where a directory has both."
)
