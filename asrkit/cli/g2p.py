"""The command that guesses pronunciations."""

from pathlib import Path

import click

FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("lexicon", type=click.Path(path_type=Path))
@click.argument("words", type=FILE)
@click.option("-n", "--count", type=click.IntRange(1, 100), default=1, help="The most pronunciations for a word.")
@click.option("--language", metavar="CODE", help="Read numbers in this language, such as fr. Default: the lexicon's.")
@click.option("--probabilities", is_flag=True, help="The lexicon's second field is a probability.")
@click.option("--print-probabilities", is_flag=True, help="Print each line's probability, as in a lexiconp.txt.")
def g2p(
    lexicon: Path, words: Path, count: int, language: str | None, probabilities: bool, print_probabilities: bool
) -> None:
    """Guess pronunciations from a lexicon's spellings.

    LEXICON is a file, a model folder or `english`. WORDS has a word on each line. Their lexicon lines go to standard
    output, each word's best first. A word that LEXICON has keeps its entries, and numbers are spelled out. Words that
    cannot be guessed are named on standard error.

    \b
    Example: asrkit g2p lexicon.txt words.txt --count 3 > guessed.txt
    """
    from asrkit.data.faults import Fault, checked_lines, raise_fatal
    from asrkit.english import NAME, cmudict_path
    from asrkit.errors import AsrkitError
    from asrkit.g2p.pronounce import pronounce_words, why_unpronounced
    from asrkit.lang.lexicon import LexiconConfig, format_lexicon, read_lexicon
    from asrkit.progress import log

    if lexicon.is_dir() and (lexicon / "lexiconp.txt").exists():
        lexicon /= "lexiconp.txt"
    elif lexicon == Path(NAME) and not lexicon.is_file():
        lexicon = cmudict_path()
    faults: list[Fault] = []
    line_of: dict[str, int] = {}
    for number, line in checked_lines(words, faults):
        for word in line.split():
            line_of.setdefault(word, number)
    raise_fatal(faults)

    found = pronounce_words(line_of, read_lexicon(lexicon, LexiconConfig(probabilities=probabilities)), count, language)
    lines = (format_lexicon({word: entries}, probabilities=print_probabilities) for word, entries in found.items())
    click.echo("".join(lines).encode(), nl=False)
    for word, number in line_of.items():
        if word not in found:
            log.warning(f"{words}:{number}: cannot guess {word}: {why_unpronounced(word)}")
    if line_of and not found:
        raise AsrkitError(f"{words}: no word could be guessed. Check that {lexicon} is a lexicon of their language.")


COMMANDS: list[click.Command] = [g2p]
