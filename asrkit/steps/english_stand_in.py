"""The `english` model as a rough aligner of another language, by way of the nearest English phones."""

from dataclasses import replace

from asrkit.english import FOLDER
from asrkit.lang.lexicon import SILENCE, Lexicon, Pronunciation, nearest_phone, phones_of
from asrkit.lang.relatives import base_letters
from asrkit.recognizer import Recognizer

# IPA's letters, which are also near enough for a language that is spelt in Latin ones.
_LETTERS = {
    "AA": "aɑɒɶ", "AE": "æ", "AH": "əɐʌɘɤɵ@", "AO": "ɔ", "EH": "ɛœɞ", "ER": "ɚɝɜ", "EY": "eø", "IH": "ɪɨʏ", "IY": "iy",
    "OW": "o", "UH": "ʊɯ", "UW": "uʉ", "B": "bɓʙ", "CH": "ʧ", "D": "dɗɖɾɽ", "DH": "ð", "F": "fɸ", "G": "gɠɢɟɣ",
    "HH": "hɦħxχ", "JH": "ʤ", "K": "kcq", "L": "lɫɭʎɮ", "M": "mɱ", "N": "nɳɲ", "NG": "ŋɴ", "P": "p", "R": "rɹɻʀʁ",
    "S": "sß", "SH": "ʃɕʂçɬ", "T": "tʈʔ", "TH": "θ", "V": "vβʋ", "W": "wʍɥɰ", "Y": "jʝ", "Z": "z", "ZH": "ʒʑʐ",
}  # fmt: skip
_PHONE_OF_LETTER = {letter: phone for phone, letters in _LETTERS.items() for letter in letters}
_MIN_KNOWN_SHARE = 0.9


def english_stand_in(lexicon: Lexicon) -> Recognizer | None:
    """None unless nearly all the phones are in ARPAbet, IPA or Latin letters. The rest count as a schwa."""
    english = Recognizer.load(FOLDER)
    nearest = {
        phone: nearest_phone(phone, english.model.phones) or _PHONE_OF_LETTER.get(base_letters(phone)[0].lower()[0])
        for phone in phones_of(lexicon)
    }
    used = [phone for entries in lexicon.values() for entry in entries for phone in entry.phones if phone != SILENCE]
    if sum(nearest[phone] is not None for phone in used) < _MIN_KNOWN_SHARE * len(used):
        return None
    vocabulary = {
        word: [Pronunciation(tuple(nearest[phone] or "AH" for phone in entry.phones)) for entry in entries]
        for word, entries in lexicon.items()
    }
    return replace(english, vocabulary=vocabulary)
