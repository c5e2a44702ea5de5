"""The recipe on text as people type it."""

from recipe_runs import inputs_of, rewrite, run
from threadpoolctl import threadpool_limits

from asrkit.recognizer import Recognizer

SETS = ("train", "test")


def retyped(corpus, folder, change):
    for name in SETS:
        rewrite(corpus / name, folder / name, lambda each: each._replace(words=tuple(change(each.words).split())))
    return folder


def typed(words, note="(a door slams)"):
    first, *rest = (word.lower() for word in words)
    return f"“{first.title()},” {note} {'—'.join(rest)}."


def outcome(work, inputs, **settings):
    """The acoustic model's bytes, the references and the hypotheses."""
    (experiment,) = run(work, inputs, systems=["base"], **settings).grid
    with threadpool_limits(1):
        hypotheses = experiment.test.hypotheses(experiment.tuned("base").system)
    return Recognizer.load(work / "exp/base").model.gmm.means.tobytes(), experiment.test.references(), hypotheses


def test_typed_text_gives_the_clean_texts_model_and_score(tiny_corpus, tmp_path):
    (lexicon := tmp_path / "lexicon.txt").write_text((tiny_corpus / "lexicon.txt").read_text() + "UNSAID\n")
    clean = outcome(tmp_path / "clean", inputs_of(tiny_corpus, SETS))
    inputs = inputs_of(retyped(tiny_corpus, tmp_path, typed), SETS, lexicon=lexicon)
    assert outcome(tmp_path / "typed", inputs) == clean


def test_letters_ignore_case_and_punctuation_also_in_a_language_model(tiny_corpus, tmp_path):
    lower = retyped(tiny_corpus, tmp_path / "lower", lambda words: " ".join(words).lower())
    marked = retyped(tiny_corpus, tmp_path / "marked", lambda words: typed(words, note=""))
    words = sorted({word for line in (lower / "train/text").read_text().splitlines() for word in line.split()[1:]})
    outcomes = []
    for corpus, spell in ((lower, str.lower), (marked, str.title)):
        lines = [f"-1 {word}" for word in ["</s>", *map(spell, words)]]
        (corpus / "lm").write_text("\n".join(["\\data\\", f"ngram 1={len(lines)}", "\\1-grams:", *lines, "\\end\\"]))
        inputs = inputs_of(corpus, SETS, lm=corpus / "lm", lexicon=None)
        outcomes.append(outcome(corpus / "work", inputs, lexicon={"letters": True}))
    assert outcomes[0] == outcomes[1]


def test_noises_are_trained_but_not_scored_and_phrases_are_scored_as_words(tiny_corpus, tmp_path):
    entries = "<UNK> SPN\n[laugh] SPN\nNEW MOON\tM UW N\n"
    (lexicon := tmp_path / "lexicon.txt").write_text((tiny_corpus / "lexicon.txt").read_text() + entries)
    corpus = retyped(tiny_corpus, tmp_path, lambda words: "(Laugh), New moon. {a cough}")
    (experiment,) = run(tmp_path / "work", inputs_of(corpus, SETS, lexicon=lexicon), 0).grid
    builder = experiment.builder
    assert set(builder.sentences()) == {("[laugh]", "NEW MOON", "<UNK>")}
    assert set(experiment.test.references().values()) == {("NEW", "MOON")}
    assert builder.vocabulary.scored(["<UNK>", "NEW MOON"]) == ("NEW", "MOON")
    assert builder.words().isolated
