import pytest

from asrkit.lang.lexicon import Pronunciation, in_model_phones, in_own_symbols, read_lexicon
from asrkit.lang.relatives import nearest_relative, phones_to_model


@pytest.mark.parametrize(
    ("phone", "phones", "expected"),
    [
        ("AH2", "AH0 AH1 AA2", "AH1"),
        ("a214", "a55 i214", "a55"),
        ("aː˥˩", "a aː e", "aː"),
        ("ã", "a e", "a"),
        ("k'ʷ", "k kʷ kʰ", "kʷ"),
        ("d͡ʒ", "d dʒ", "dʒ"),
        ("g", "ɡ k", "ɡ"),
        ("t_h", "t T", "t"),
        ("E:", "e E", "E"),
        ("ç", "c", None),
        ("p12", "p1 p13", None),
        ("ˈ", "a ˌ", None),
        ("कि", "क", None),
    ],
)
def test_nearest_relative(phone, phones, expected):
    assert nearest_relative(phone, phones.split()) == expected


def test_each_family_keeps_its_frequent_members_or_its_commonest():
    counts = {"a": 50, "aː": 20, "ã": 3, "t": 2, "tʰ": 4, "ʒ": 0}
    assert phones_to_model(counts, 10) == {"a", "aː", "tʰ", "ʒ"}


def test_borrowed_phones_keep_their_symbols_in_memory_and_from_a_file(tmp_path):
    (tmp_path / "lexicon.txt").write_text("the DH AH1\nthe DH AH0\nthe DH IY0\n")
    phones = ["DH", "AH1", "IY"]
    lexicon = in_model_phones(read_lexicon(tmp_path / "lexicon.txt"), phones)
    assert [entry.phones for entry in lexicon["the"]] == [("DH", "AH1"), ("DH", "IY")]
    assert in_own_symbols(lexicon)["the"] == [Pronunciation(("DH", "AH0")), Pronunciation(("DH", "IY0"))]
    assert in_own_symbols(read_lexicon(tmp_path / "lexicon.txt", model_phones=phones)) == in_own_symbols(lexicon)
