"""From an ROI's name to its TG-263 organ.

Every part of a name must be accounted for: an organ, a side, or a word that changes nothing. Whatever else it holds
("- PTV", "PRV", "old", "2mm") may mean another shape, so the name is then no known organ.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

from fedntcp_common.dosimetry.organs import (
    BOTH_LUNGS,
    GLAND_WORDS,
    LOCAL_SIDES,
    MINUS_WORDS,
    NEUTRAL_WORDS,
    PAIRED,
    SIDES,
    TARGET,
    UNPAIRED,
)

_ORGAN_OF = {word.casefold(): organ for organ, words in (PAIRED | UNPAIRED).items() for word in words}
_SIDE_OF = {word: side for side, words in SIDES.items() for word in words}
_AFFIXES = (*_SIDE_OF, *GLAND_WORDS, *NEUTRAL_WORDS, "g", "d")
_GLANDS = ("Parotid", "Glnd_Submand", "Glnd_Thyroid")
_OFTEN_MISTYPED = ("parotid", "parotide", "submandibular", "submandib", "submand", "mandible", "oralcavity")
_LETTERS = str.maketrans({"ø": "o", "œ": "oe", "æ": "ae", "ł": "l", "ı": "i"})
_WORD_BREAK = re.compile(r"[\s_.,:()\[\]-]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_LESS_TARGET = re.compile(rf"(.+?)[ _]*(?:-|{MINUS_WORDS.replace(' ', '|')})[ _]*({TARGET})", re.IGNORECASE)
_DERIVED = re.compile(
    r"prv|opt(?!i[ckqs])|(?<![lf]a)ring|marg|saum|shell|avoid|expan|eval|crop|minus|hilf|hulp|help|dummy|[gcpi]tv"
    r"|\d\s*[mc]m|[+~]\s*\d|-\s*\d|(?<!\d)0\d(?!\d)|(?<![a-z])(?:exp|aux|out|plus)(?![a-z])|^[_-]|^[zx](?!uch|ung|yg)",
    re.IGNORECASE,
)


def is_derived(roi_name: str) -> bool:
    """Whether it names a target, an organ with a margin or a part cut off, or a help for the optimiser.

    >>> is_derived("Parotid_L_PRV"), is_derived("Cord+3mm"), is_derived("Parotid L new")
    (True, True, False)
    """
    return bool(_DERIVED.search(roi_name))


@lru_cache(maxsize=4096)
def standard_name(roi_name: str) -> str | None:
    """The TG-263 name, or None where the name is not certainly a whole, known organ.

    >>> standard_name("Lt Parotid"), standard_name("Lt Parotid - PTV")
    ('Parotid_L', None)
    """
    plain, words = _split(roi_name)
    if len(plain) > 100 or plain.endswith("-") or not all(word.isalpha() for word in words):
        return None
    if plain.startswith(("_", "-")):  # TG-263's mark, like z, of a structure that only helps the optimiser
        return None
    if any(len(word) == 1 and word not in (*_SIDE_OF, *LOCAL_SIDES, "m") for word in words):
        return None  # a stray letter could otherwise complete a word, as in "Parotid_L_a"
    for core, affixes in _readings(words):
        if core in _ORGAN_OF:
            return None if _is_inflected(core, words) else _with_side(core, affixes, words[0])
    return None


@lru_cache(maxsize=4096)
def compound_name(roi_name: str) -> str | None:
    """The name of both lungs, or of an organ less a target, where the ROI is certainly that.

    >>> compound_name("Lunge gesamt"), compound_name("Both lungs minus GTV"), compound_name("Lung - GTV")
    ('Lungs', 'Lungs-GTV', None)
    """
    if match := _LESS_TARGET.fullmatch(roi_name.strip()[:200]):
        organ = standard_name(match[1]) or compound_name(match[1])
        return organ and f"{organ}-{match[2].upper()}"
    return (
        "Lungs"
        if roi_name[:1].isalpha()
        and "".join(_split(re.sub(r"(?i)l ?\+ ?r|r ?\+ ?l", "both", roi_name))[1]) in BOTH_LUNGS
        else None
    )


def _split(roi_name: str) -> tuple[str, list[str]]:
    """The name without accents, and its words in lower case."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", roi_name.strip()) if not unicodedata.combining(c))
    plain = unicodedata.normalize("NFC", plain)  # puts Korean syllables together again
    return plain, [word.casefold().translate(_LETTERS) for word in _WORD_BREAK.split(plain) if word]


def _readings(words: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Ways to split a name into the organ's word and the rest, the most literal first."""
    for separate in (set(_AFFIXES) - LOCAL_SIDES.keys(), {*_AFFIXES, *LOCAL_SIDES}):
        core, affixes = [w for w in words if w not in separate], [w for w in words if w in separate]
        yield "".join(core), affixes
    mistyped = [(word, affixes) for word in _OFTEN_MISTYPED if _is_mistyped("".join(core), word)]
    if _SIDE_OF.keys() & affixes:  # then the d of "Parotd Rt" is no side
        yield from mistyped
    peeled = [(core, affixes)] if core else []
    for _ in range(3):  # affixes that are run together with the first or last word, as in "Lparotid"
        peeled = [
            (rest, [*found, affix])
            for own, found in peeled
            for affix in _AFFIXES
            if own[0].startswith(affix) or own[-1].endswith(affix)
            for rest in ([*own[:-1], own[-1].removesuffix(affix)], [own[0].removeprefix(affix), *own[1:]])
            if rest != own
        ][:50]
        yield from sorted((("".join(own), found) for own, found in peeled), key=lambda reading: -len(reading[0]))
    yield from mistyped


def _is_inflected(core: str, words: list[str]) -> bool:
    """A word's own ending can pass for a side or a level: cochlear, lunger, constrictors."""
    if _ORGAN_OF[core] == "Musc_Constrict_S":
        return core.endswith("s") and "s" not in words
    return core[-1] in "ae" and any(word in (f"{core}l", f"{core}r") for word in words)


def _with_side(core: str, affixes: list[str], first_word: str) -> str | None:
    organ = _ORGAN_OF[core]
    if organ not in _GLANDS and any(affix in GLAND_WORDS for affix in affixes):
        return None
    sides = [_SIDE_OF[affix] for affix in affixes if affix in _SIDE_OF]
    for letter in sorted((affix for affix in affixes if affix in LOCAL_SIDES), key="g".__eq__):
        side, own_words = LOCAL_SIDES[letter]
        if letter == "g" and sides and organ in _GLANDS:
            continue
        if not core.startswith(own_words) or letter == first_word or (letter, core) == ("g", "submandibular"):
            return None
        sides.append(side)
    if organ in PAIRED:
        return f"{organ}_{sides[0]}" if len(sides) == 1 else None  # a second one means something else: Lung_LLL
    return None if sides else organ


def _is_mistyped(text: str, word: str) -> bool:
    """One slip inside a word, or two inside a long one. The ends must stand: a carotid is no parotid."""
    if text[:1] != word[:1] or text[-1:] != word[-1:] or text.startswith(word) or text.endswith(word):
        return False
    return _within_edits(text, word, 2 if len(word) > 11 else 1)


def _within_edits(a: str, b: str, edits: int) -> bool:
    while a and b and a[0] == b[0]:
        a, b = a[1:], b[1:]
    if a == b or edits == 0:
        return a == b
    swapped = a[1:2] + a[:1] + a[2:]
    return any(_within_edits(x, y, edits - 1) for x, y in ((a[1:], b), (a, b[1:]), (a[1:], b[1:]), (swapped, b)))
