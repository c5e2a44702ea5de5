"""The paper's seven broad classes. It does not list their members, so these are the usual ones for ARPAbet."""

BROAD_CLASSES = {
    "plosives": "b d g p t k",
    "strong fricatives": "s z sh zh ch jh",
    "weak fricatives": "f v th dh hh",
    "nasals": "m n ng en dx",
    "semi-vowels": "l r w y el",
    "short vowels": "ih ix eh ae ah ax uh aa",
    "long vowels": "iy uw ao er ey ay oy aw ow",
}
OTHER, MIXED = "other", "mixed"
KINDS = ("consonants", "vowels", OTHER)
_CLASS_OF = {phone: name for name, members in BROAD_CLASSES.items() for phone in members.split()}
_VOWELS = {"short vowels", "long vowels"}


def broad_class(phone: str) -> str:
    """The class of an ARPAbet phone in either case, with or without a stress digit. Any other name is "other"."""
    return _CLASS_OF.get(phone.lower().rstrip("012"), OTHER)


def pair_class(first: str, second: str) -> str:
    """The broad class that both phones are in, or "mixed"."""
    return broad_class(first) if broad_class(first) == broad_class(second) else MIXED


def pair_kind(first: str, second: str) -> str:
    """Whether a pair is two "consonants", two "vowels" or any "other" pair."""
    classes = {broad_class(first), broad_class(second)}
    if classes <= _VOWELS:
        return "vowels"
    return OTHER if OTHER in classes or classes & _VOWELS else "consonants"
