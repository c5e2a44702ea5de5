"""Options that say how recordings are read, under one name in every command."""

import click

channel_option = click.option(
    "--channel", type=click.IntRange(min=0), help="Of audio with several, from 0.  [default: the first with speech]"
)
source_option = click.option(
    "--source", type=click.Choice(["audio", "features"]), help="Read wav.scp or feats.scp, where a directory has both."
)
