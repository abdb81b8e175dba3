"""Events and histories hold an image as a reference to a stored value, which is its data URL."""

_SCHEME = "stored:"


def reference_to(key: str) -> str:
    return _SCHEME + key


def key_in(reference: str) -> str:
    return reference.removeprefix(_SCHEME)
