"""What a word and a phrase are, and how much a search looks at, whichever database does the searching."""

import re

MAX_WORDS = 12
RANKED = 300  # of the matches, the newest, so that a common word costs no more than a rare one
A_THREAD = 3  # so that a long one does not crowd out the others
MAX_QUOTE_WORDS = 64  # the most that SQLite gives
GAP = "\u200b"
WORD = re.compile(r"(?:[^\W_]|[\u0300-\u0eff])+")
# Scripts that put no space between words. Each character is indexed as a word, and a word is sought as a phrase.
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
_PHRASE = re.compile(r'["“”]([^"“”]+)["“”]|(\S+)')


def phrases_in(words: str) -> list[str]:
    """With only letters and digits, so that nothing in them is taken for a database's syntax."""
    given = (quoted or word for quoted, word in _PHRASE.findall(words) if word not in ("AND", "OR"))
    phrases = (" ".join(WORD.findall(spaced(phrase))) for phrase in given)
    return list(dict.fromkeys(filter(None, phrases)))[:MAX_WORDS]


def spaced(text: str) -> str:
    return text if text.isascii() else _UNSPACED.sub(rf"{GAP}\g<0>{GAP}", text)
