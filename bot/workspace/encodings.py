"""How a text file is encoded, so that it can be read, and written back in the same form. No I/O."""

import codecs
import re
from contextlib import suppress
from dataclasses import dataclass

# The longer marks begin with the shorter ones.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
# As Python, Ruby, XML, HTML and CSS declare it.
_DECLARATION = re.compile(
    rb"""\A(?:#.*\n)?#.*?coding[:=][ \t]*([-\w.]+)|\A<\?xml[^>]*encoding=["']([-\w.]+)"""
    rb"""|(?:\A@|\A\s*<(?s:.*?)<meta[^>]*)charset[= ]["']?([-\w.]+)""",
    re.IGNORECASE,
)
_DECLARED_WITHIN = 1024
_SAMPLE_BYTES = 2**18
_UTF8_CHARACTER = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}")
_HIGH_BYTES = re.compile(rb"[\x80-\xff]+")


@dataclass(frozen=True, slots=True)
class Form:
    encoding: str = "utf-8"
    mark: bytes = b""
    is_known: bool = True  # if not, only ASCII can be added safely
    is_declared: bool = False  # by the text itself

    def decode(self, data: bytes) -> str:
        """For `encode`: bytes that mean nothing in the encoding come back as they were."""
        return data.removeprefix(self.mark).decode(self.encoding, self._errors)

    def encode(self, text: str) -> bytes:
        """Raises `UnicodeEncodeError`."""
        return self.mark + text.encode(self.encoding, self._errors)

    def show(self, data: bytes) -> str:
        return data.removeprefix(self.mark).decode(self.encoding, "replace")

    @property
    def _errors(self) -> str:
        return "surrogatepass" if self.encoding.startswith(("utf-16", "utf-32")) else "surrogateescape"


def is_binary(data: bytes) -> bool:
    return b"\0" in data and not data.startswith(tuple(_MARKS))


def form_of(data: bytes) -> Form:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return Form(encoding, mark)
    if not data.isascii() and _decodes(data, "utf-8"):
        return Form()
    if (declared := declared_in(data)) and _decodes(data, declared):
        return Form(declared, is_declared=True)
    return Form() if data.isascii() else _guess(data)


def form_of_start(start: bytes, *, is_whole: bool) -> Form:
    """The cut may have gone through a character."""
    return form_of(start if is_whole else start[:-4].rstrip(bytes(range(128, 256))))


def declared_in(data: bytes) -> str | None:
    if match := _DECLARATION.search(data[:_DECLARED_WITHIN]):
        with suppress(LookupError, UnicodeError):
            name = codecs.lookup(match[match.lastindex or 0].decode()).name
            keeps_ascii = "a\\u+.".encode(name) == b"a\\u+." and "escape" not in name
            return name if keeps_ascii else None
    return None


def _decodes(data: bytes, encoding: str) -> bool:
    try:
        data.decode(encoding)
    except UnicodeError:
        return False
    return True


def _guess(data: bytes) -> Form:
    """Western text has accented letters here and there, while other scripts come in whole words."""
    first = _HIGH_BYTES.search(data)
    sample = data[first.start() if first else 0 :][:_SAMPLE_BYTES]
    runs = _HIGH_BYTES.findall(sample)
    if 2 * sum(bool(_UTF8_CHARACTER.match(run)) for run in runs) >= len(runs):
        return Form()  # with some damage
    if 10 * sum(len(run) > 2 for run in runs) < len(runs) and _decodes(data, "cp1252"):
        return Form("cp1252")
    return Form(is_known=False)
