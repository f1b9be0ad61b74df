"""From text to terms: case and accents are dropped, and words are stemmed."""

import threading
import unicodedata
from collections import Counter
from collections.abc import Iterable

import regex
import Stemmer

from statekeep import ConfigError

#: Raise this when a text's terms change, so that every index is built again.
VERSION = 1
DEFAULT_LANGUAGE = "english"

_LONGEST_TERM = 64
_MOST_QUERY_TERMS = 256
# Scripts that put no spaces between words. Korean does, but joins particles to them.
_UNSPACED = "".join(
    rf"\p{{scx={script}}}"
    for script in ("Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar")
)
_LETTER = r"[\p{L}\p{M}\p{N}]"
_RUNS = regex.compile(
    rf"(?V1)([{_LETTER}&&[{_UNSPACED}]]+)|((?:[{_LETTER}--[{_UNSPACED}]]+|\p{{Emoji_Presentation}}))"
)
_ASCII_WORDS = regex.compile(r"[a-z0-9]+")
# Accents, the vowel points of Hebrew and Arabic, and what cannot be seen. Other marks spell.
_OPTIONAL = regex.compile(
    r"[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670"
    r"\u00ad\u200c\u200d\ufe00-\ufe0f]"
)
# Letters that Unicode does not take apart.
_PLAIN = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "\u0131": "i", "æ": "ae", "œ": "oe"}
)
_STOP_WORDS = frozenset(
    """a about am an and any are as at be been being but by can could d did do does for from had
    has have he her hers him his how i if in into is it its ll m me my of on or our re s she
    should so t than that the their them then there these they this those to us ve was we were
    what when where which who whom whose why will with would you your""".split()  # noqa: SIM905
)
# Each thread's stemmers, by language. One must not be shared between threads.
_stemmers = threading.local()


def check_language(language: str) -> str:
    if language != "none" and language not in Stemmer.algorithms():
        known = ", ".join(Stemmer.algorithms())
        raise ConfigError(f'There is no stemmer for {language!r}. Use "none", or one of: {known}.')
    return language


def count_terms(texts: Iterable[str], language: str) -> Counter[str]:
    return Counter(_stems(_words("\n".join(texts), alone=True), language))


def query_terms(query: str, language: str) -> list[str]:
    """Stop words are indexed, and count if the query has nothing else, as in "The Who"."""
    words = _words(query, alone=False)
    if language == "english":
        words = [word for word in words if word not in _STOP_WORDS] or words
    return list(dict.fromkeys(_stems(words, language)))[:_MOST_QUERY_TERMS]


def _words(text: str, *, alone: bool) -> list[str]:
    if text.isascii():
        return list(_ASCII_WORDS.findall(text.lower()))
    bare = _OPTIONAL.sub("", unicodedata.normalize("NFKD", text).casefold()).translate(_PLAIN)
    words = []
    for unspaced, word in _RUNS.findall(unicodedata.normalize("NFC", bare)):
        if word:
            words.append(word)
            continue
        # With no dictionary to find the words, each pair of neighbours stands for one.
        words += map(str.__add__, unspaced, unspaced[1:])
        if alone or len(unspaced) == 1:
            words += unspaced
        else:
            words += regex.findall(r"\p{Han}", unspaced)  # these are words by themselves too
    return words


def _stems(words: list[str], language: str) -> list[str]:
    words = [word[:_LONGEST_TERM] for word in words]
    if language == "none":
        return words
    known = vars(_stemmers)
    stemmer = known.get(language) or known.setdefault(language, Stemmer.Stemmer(language))
    return [stem or word for word, stem in zip(words, stemmer.stemWords(words), strict=True)]
