import pytest

from asrkit.errors import AsrkitError
from asrkit.lang.arpa import read_arpa

WORDS = ["10\u00a0000", "\u3000", "end\u2009", "a\x1cb"]
ARPA = "\\data\\\nngram 1=5\n\\1-grams:\n-1\t</s>\n" + "".join(f"-0.5 \t{word}\n" for word in WORDS) + "\\end\\\n"


def test_only_spaces_and_tabs_separate_fields(tmp_path):
    (tmp_path / "lm").write_text(ARPA, encoding="utf-8")
    assert sorted(read_arpa(tmp_path / "lm").words) == sorted([*WORDS, "</s>"])


def test_irstlms_intermediate_format_is_refused(tmp_path):
    (tmp_path / "lm").write_text(f"iARPA\n\n{ARPA}", encoding="utf-8")
    with pytest.raises(AsrkitError, match=r"lm:1: .*iARPA.*compile-lm --text=yes"):
        read_arpa(tmp_path / "lm")
