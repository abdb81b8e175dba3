"""Headers and parameters with which a server would take a request for another. No I/O."""

import regex

from bot.services.messages import Request

_HEADERS = regex.compile(r"x-(http-)?method(-override)?|x-(original|rewrite)-ur[il]|x-forwarded-(host|prefix|uri)|sudo")
_PARAMETERS = ("_method", "sudo", "$httpmethod", "x-http-method-override")
_IN_A_BODY = "_method"  # Rails and Laravel look there too


def _spelled(escape: str) -> str:
    return "".join(f"(?:{letter}|{escape}{ord(letter):x})" for letter in _IN_A_BODY)


# A body is searched and not parsed, since its fields could take many times its size.
_IN_A_FORM = regex.compile(rf"(?i)(?:^|[&;]) *+{_spelled('%')}=".encode())
_IN_A_PART = regex.compile(rf'(?i); *+name *+= *+"?{_IN_A_BODY}\b'.encode())
_IN_JSON = regex.compile((r'(?i)(?<!\\)"' + _spelled(r"\\u00") + r'"\s*+:').encode())


def first_in(request: Request) -> str:
    """Its name, or nothing."""
    names = [name for name, _ in request.headers if _HEADERS.fullmatch(name.replace("_", "-"))]
    names += [name for name, _ in request.query if name.lower() in _PARAMETERS]
    if request.method == "POST" and _body_overrides(request):
        names.append(_IN_A_BODY)
    return next(iter(names), "")


def _body_overrides(request: Request) -> bool:
    kind = request.content_type
    patterns = {
        _IN_A_FORM: not kind or "form-urlencoded" in kind,
        _IN_A_PART: kind.startswith("multipart/"),
        _IN_JSON: "json" in kind,
    }
    return any(applies and pattern.search(request.body, concurrent=True) for pattern, applies in patterns.items())
