"""The command that writes a model for Kaldi."""

from pathlib import Path

import click


@click.command()
@click.argument("model", type=click.Path(path_type=Path))
@click.argument("out", type=click.Path(path_type=Path))
def export(model: Path, out: Path) -> None:
    """Write a model as a Kaldi experiment folder.

    OUT must be new or empty. It gets final.mdl, tree, final.mat, lang/ and a decode.sh that needs only Kaldi's
    programs. The export itself needs no Kaldi.

    \b
    Example:
      asrkit export work/an4/exp/hlda kaldi/hlda
    """
    from asrkit.export.folder import export_model
    from asrkit.progress import log

    export_model(model, out)
    log.info(f"Wrote {out}. Its decode.sh recognises a data directory with Kaldi's programs.")


COMMANDS: list[click.Command] = [export]
