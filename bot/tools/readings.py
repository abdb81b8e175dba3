"""Takes a model's arguments as it must have meant them, where their schema leaves only one sensible reading."""

import json
from typing import Any

_KINDS: dict[type, tuple[str, ...]] = {
    str: ("string",),
    bool: ("boolean",),
    int: ("integer", "number"),
    float: ("number",),
    list: ("array",),
    dict: ("object",),
    type(None): ("null",),
}


def as_meant(arguments: str, schema: dict[str, Any]) -> str:
    """Both are JSON. What has no such reading is returned as it is, for the tool to object to."""
    try:
        written = json.loads(arguments, strict=False)  # which allows real line ends inside a string
        meant = _read(written, schema | {"type": "object"})
        is_as_written = json.dumps(meant) == json.dumps(written) and "\n" not in arguments
        return arguments if is_as_written else json.dumps(meant, ensure_ascii=False, allow_nan=False)
    except (ValueError, RecursionError):
        return arguments


def _read(value: Any, schema: Any) -> Any:
    forms = _forms(schema)
    if forms and not _form_of(value, forms):
        value = _converted(value, forms)
    form = _form_of(value, forms)
    if isinstance(value, list) and form:
        return [_read(item, form.get("items")) for item in value]
    if isinstance(value, dict) and isinstance(form.get("properties"), dict):
        return _read_object(value, form["properties"], form.get("required") or ())
    return value


def _read_object(value: dict[str, Any], properties: dict[str, Any], required: Any) -> dict[str, Any]:
    """Null for an optional argument that cannot be null means that it is not given."""
    read = {}
    for name, item in value.items():
        forms = _forms(properties.get(name))
        if not (item is None and forms and "null" not in forms and name not in required):
            read[name] = _read(item, properties.get(name))
    return read


def _converted(value: Any, forms: dict[str, Any]) -> Any:
    if isinstance(value, str):
        try:
            inner = json.loads(value.lower() if value.lower() in ("true", "false") else value, strict=False)
        except ValueError:
            inner = value
        if _form_of(inner, forms):
            return inner
    if isinstance(value, int) and not isinstance(value, bool) and "string" in forms:
        return str(value)
    could_be_a_list = isinstance(value, str) and (value.lstrip().startswith("[") or "," in value or "\n" in value)
    if "array" in forms and value not in (None, "") and not could_be_a_list:
        return [value]
    return value


def _forms(schema: Any) -> dict[str, Any]:
    """The part of the schema for each type that it allows. Empty if it may allow any."""
    if not isinstance(schema, dict):
        return {}
    if kinds := schema.get("type"):
        return {str(kind): schema for kind in (kinds if isinstance(kinds, list) else [kinds])}
    alternatives = [_forms(each) for each in schema.get("anyOf") or schema.get("oneOf") or ()]
    merged = {kind: form for forms in alternatives for kind, form in forms.items()}
    is_clear = all(alternatives) and len(merged) == sum(map(len, alternatives))
    return merged if is_clear else {}


def _form_of(value: Any, forms: dict[str, Any]) -> dict[str, Any]:
    return next((forms[kind] for kind in _KINDS[type(value)] if kind in forms), {})
