"""Commands that score transcripts."""

from pathlib import Path

import click

FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("ref", type=FILE)
@click.argument("hyp", type=FILE)
@click.argument("hyp2", type=FILE, required=False)
@click.option("--utt2spk", type=FILE, help="Each utterance's speaker, for rows by speaker and tests over speakers.")
@click.option("--ids/--no-ids", default=None, help="Whether lines have ids. Without them, lines are paired in order.")
@click.option("--fold", is_flag=True, help="Ignore case, punctuation and notes in brackets.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def score(
    ref: Path, hyp: Path, hyp2: Path | None, utt2spk: Path | None, ids: bool | None, fold: bool, as_json: bool
) -> None:
    """Print a word error rate, or compare two systems.

    Each line of a file holds an utterance's id, then its words, or as in sclite's trn its words, then (id). An
    utterance missing from HYP counts as deletions. With HYP2, a paired test says whether the two systems differ.

    \b
    Example:
      asrkit score data/test/text hyp/base.txt hyp/hlda.txt --utt2spk data/test/utt2spk
    """
    import json

    from asrkit.steps.score import score_file, scores_as_json, scores_as_text

    scores = [(str(path), score_file(ref, path, utt2spk, ids=ids, fold=fold)) for path in (hyp, hyp2) if path]
    click.echo(json.dumps(scores_as_json(scores), indent=1) if as_json else scores_as_text(scores))


COMMANDS: list[click.Command] = [score]
