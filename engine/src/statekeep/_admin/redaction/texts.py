"""Finding the texts to redact in a string, also where JSON or a repr has escaped them."""

import json
import re
from collections.abc import Iterable, Iterator

from statekeep._errors import ConfigError, WrongTypeError
from statekeep._limits import check_many, utf8

# A text of up to this length, such as a PIN, turns up by chance in what programs generate.
_SHORT = 8
_GENERATED = re.compile(
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{24,}(?:\.[0-9.]+)?"
    r"|\d{4}-\d\d-\d\dT\d\d:\d\d:[0-9.:+-]+"
)
_IDENTIFIER = re.compile(r"[A-Za-z_][\w:|.-]*", re.ASCII)
# What a number, a time or a UUID can look like as text.
_NUMERIC = re.compile(r"[0-9a-fA-F:.+ T-]*[0-9][0-9a-fA-F:.+ T-]*")
# A preview is a long string that was cut short, and may end within a text. Less than so many
# characters of that give nothing away, and turn up by chance.
_LEAST_PREVIEW, _LEAST_START = 100, 4
_SHORT_ESCAPES = dict(zip("\"\\/'\b\f\n\r\t", "\"\\/'bfnrt", strict=True))
# JSON within JSON doubles them at each level. A search is quicker if the first is a literal.
_BACKSLASHES = r"\\\\{0,7}"


class Texts:
    """No error or repr shows them."""

    def __init__(self, text: str | Iterable[str], replacement: str) -> None:
        listed = [text] if isinstance(text, str | bytes) else check_many(text, "text")
        if not all(isinstance(each, str) for each in (*listed, replacement)):
            raise WrongTypeError("Each text to redact, and the replacement, must be a string.")
        if not listed or not all(each.strip() for each in listed):
            raise ConfigError("A text to redact must not be empty, or only white space.")
        if replacement in listed:
            raise ConfigError("The replacement must differ from each text to redact.")
        self.replacement = replacement
        # A preview of a message also has its lines joined.
        listed = [*listed, *(each.replace("\n", " ") for each in listed if "\n" in each.strip())]
        self._starts = [utf8(each[:_LEAST_START], "text") for each in listed]
        self._texts = set(listed)
        # A replacement that holds a text is matched too, so that it is not replaced in its turn.
        spared = [replacement] if any(each in replacement for each in listed) else []
        self._ordered = sorted([*self._texts, *spared], key=lambda each: (-len(each), each))
        self._patterns = [re.compile(_spellings(each)) for each in self._ordered]
        source = "|".join(map(_spellings, self._ordered))
        self._any = re.compile(source)
        self._any_bytes = re.compile(utf8(source, "text"))
        self._wide = [t.encode(f"utf-{n}-le", "surrogatepass") for t in listed for n in (16, 32)]
        self._may_be_number = any(map(_NUMERIC.fullmatch, listed))
        #: The most bytes that one occurrence can take.
        self.longest = 26 * max(map(len, listed))

    def may_be_in(self, packed: bytes) -> bool:
        """Whether a packed value is worth taking apart."""
        if self._may_be_number or self.are_in_bytes(packed):
            return True
        return "…".encode() in packed and any(start in packed for start in self._starts)

    def are_in_bytes(self, data: bytes) -> bool:
        return bool(self._any_bytes.search(data)) or any(each in data for each in self._wide)

    def are_in_number(self, number: str) -> bool:
        whole = re.split(r"[.eE]", number.lstrip("-"))[0]
        return any(t in (number, whole) or (len(t) > _SHORT and t in number) for t in self._texts)

    def are_in(self, string: str, *, is_key: bool = False) -> bool:
        return any(self.find(string, is_key=is_key))

    def find(self, string: str, *, is_key: bool = False) -> Iterator[tuple[int, int, str]]:
        """Yield the start and the end of each occurrence, and what to put there."""
        generated: list[tuple[int, int]] | None = None
        for match in self._any.finditer(string):
            found, (start, end) = match[0], match.span()
            pairs = zip(self._ordered, self._patterns, strict=True)
            text = next(text for text, pattern in pairs if pattern.fullmatch(found))
            if text not in self._texts:
                continue
            if len(text) <= _SHORT:
                if generated is None:
                    generated = [each.span() for each in _GENERATED.finditer(string)]
                is_by_chance = any(low <= start and end <= high for low, high in generated)
                if is_by_chance or (is_key and _is_within_word(string, start, end)):
                    continue
            is_escaped = found != text
            yield start, end, json.dumps(self.replacement)[1:-1] if is_escaped else self.replacement

    def replace(self, string: str, *, is_key: bool = False) -> tuple[str, int]:
        """Return the string with each occurrence replaced, and how many there were."""
        parts, done = list[str](), 0
        for start, end, new in self.find(string, is_key=is_key):
            parts += string[done:start], new
            done = end
        if len(string) >= _LEAST_PREVIEW and (size := self._cut_off(string[done:])):
            parts += string[done : -size - 1], self.replacement
            done = -1
        return "".join([*parts, string[done:]]), len(parts) // 2

    def _cut_off(self, end: str) -> int:
        """How many characters of a text come just before the ellipsis that ends a preview."""
        if not end.endswith("…") or end.endswith(self.replacement, 0, -1):
            return 0
        sizes = ((text, n) for text in self._texts for n in range(_LEAST_START, len(text)))
        return max((n for text, n in sizes if end.endswith(text[:n], 0, -1)), default=0)


def _is_within_word(key: str, start: int, end: int) -> bool:
    """As "ann" is in "channel_values", without which LangGraph cannot load a checkpoint."""
    neighbours = key[start - 1 : start], key[end : end + 1]
    return bool(_IDENTIFIER.fullmatch(key)) and any(map(str.isalpha, neighbours))


def _spellings(text: str) -> str:
    return "".join(f"(?:{'|'.join(_spellings_of(character))})" for character in text)


def _spellings_of(character: str) -> Iterator[str]:
    if character in _SHORT_ESCAPES:
        yield _BACKSLASHES + re.escape(_SHORT_ESCAPES[character])
    yield re.escape(character)
    units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    yield "".join(f"{_BACKSLASHES}u(?i:{unit})" for unit in units)
