"""The few bare phrases that mean something to the bot itself: stop, yes and thanks."""

import re
import unicodedata

_LONGEST_PHRASE = 60
_STOP = re.compile(
    r"((please|pls|ok|okay|no|wait|just) )*((stop|cancel|abort|halt) ?)+"
    r"( ?(it|that|this|now|everything|please|pls|right now|the run))*"
)
_STOP_EMOJI = ("🛑", ":octagonal_sign:", ":stop_sign:")
# The other languages in which Slack or Discord ships. "Stop" itself serves many of them too.
_STOP_WORDS = {
    "Bulgarian": "стоп, спри, спрете, отказ",
    "Chinese": "停, 停止, 停下, 停下来, 停下來, 取消, 中止",
    "Croatian": "stani, stanite, zaustavi, prestani, prekini, odustani",
    "Czech": "zastav, zastavte, zastavit, přestaň, zrušit",
    "Danish": "stands, afbryd, annuller",
    "Dutch": "stoppen, afbreken, annuleer, annuleren",
    "Finnish": "seis, lopeta, pysäytä, keskeytä, peruuta",
    "French": "arrête, arrêtez, arrêter, annule, annulez, annuler",
    "German": "stopp, anhalten, aufhören, hör auf, abbrechen, abbruch",
    "Greek": "στοπ, σταμάτα, σταματήστε, διακοπή, ακύρωση",
    "Hindi": "रुको, रुकिए, रोको, रुक जाओ, बंद करो, रद्द करें",
    "Hungarian": "állj, állj le, leállítás, megszakítás",
    "Indonesian": "berhenti, hentikan, setop, batal, batalkan",
    "Italian": "ferma, fermati, fermatevi, basta, interrompi, annulla",
    "Japanese": "やめて, やめてください, やめろ, 止めて, 止めてください, とめて, 止まれ, ストップ, キャンセル",
    "Korean": "중지, 중단, 정지, 멈춰, 멈춰줘, 멈춰요, 그만, 그만해, 취소, 스톱",
    "Lithuanian": "stok, sustok, sustabdyk, stabdyti, atšaukti",
    "Norwegian": "stans, avbryt",
    "Polish": "stój, zatrzymaj, przestań, przerwij, anuluj",
    "Portuguese": "pare, parar, cancela, cancelar, cancele",
    "Romanian": "oprește, opreşte, oprește-te, opriți, anulează",
    "Russian": "стой, остановись, останови, хватит, прекрати, отмена",
    "Spanish": "para, alto, detente, detén, detener",
    "Swedish": "stoppa, stanna, sluta",
    "Thai": "หยุด, ยกเลิก",
    "Turkish": "dur, durun, durdur, iptal",
    "Ukrainian": "стій, зупинись, зупини, досить, припини, скасувати",
    "Vietnamese": "dừng, dừng lại, ngừng, hủy, huỷ",
}
_ASSENT = re.compile(
    r"((yes|y|yep|yeah|yup|ok|okay|k|sure|lgtm|approved?|go|go ahead|go for it|do it|ship it|proceed|confirm(ed)?"
    r"|sounds good|looks good|please) ?)+"
)
_APPROVING_EMOJI = re.compile(r"([👍✅][🏻-🏿\ufe0f]?|\+1|:(\+1|thumbsup|white_check_mark):(:skin-tone-\d:)?)")
_THANKS = re.compile(r"((ok|great|perfect|nice|cool|many) )?(thanks|thank you|thx|ty|cheers)( (a lot|so much))?")
_SLACK_EMOJI = re.compile(r":[\w+-]+:")
# Latin, Greek and Cyrillic accents, which people in a hurry leave out, and what follows an emoji.
_OPTIONAL_MARKS = re.compile("[\u0300-\u036f\ufe0f]")


def _words(text: str) -> str:
    """Without case, accents, punctuation or emoji. Empty for a text that is too long to be a phrase."""
    if len(text) > _LONGEST_PHRASE:
        return ""
    letters = unicodedata.normalize("NFKD", _SLACK_EMOJI.sub(" ", text).casefold())
    letters = _OPTIONAL_MARKS.sub("", letters)
    # Marks are kept, since Hindi and Thai write their vowels with them.
    spaced = "".join(char if unicodedata.category(char)[0] in "LMN" else " " for char in letters)
    return " ".join(spaced.split())


_ANY_STOP_WORD = "|".join(_words(word) for words in _STOP_WORDS.values() for word in words.split(","))
_FOREIGN_STOP = re.compile(f"({_ANY_STOP_WORD})( ?\\1)*")


def is_stop(text: str) -> bool:
    return text.strip() in _STOP_EMOJI or bool(_STOP.fullmatch(_words(text))) or is_foreign_stop(text)


def is_foreign_stop(text: str) -> bool:
    return bool(_FOREIGN_STOP.fullmatch(_words(text)))


def is_assent(text: str) -> bool:
    return bool(_ASSENT.fullmatch(_words(text)) or _APPROVING_EMOJI.fullmatch(text.strip()))


def is_thanks(text: str) -> bool:
    return bool(_THANKS.fullmatch(_words(text)))
