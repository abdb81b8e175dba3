"""Whether a webhook comes from someone who has its secret, in any of the ways that senders show it."""

import base64
import binascii
import hashlib
import hmac
from collections.abc import Mapping

TOLERANCE_SECONDS = 300  # of a Standard Webhooks timestamp
_ID_HEADERS = ("webhook-id", "idempotency-key", "x-github-delivery", "x-gitea-delivery", "x-gitlab-event-uuid")


def is_authentic(secret: str, headers: Mapping[str, str], body: bytes, now: float) -> bool:
    """`headers` has its names in lower case."""
    scheme, _, token = headers.get("authorization", "").partition(" ")
    signature = hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
    proofs = [
        (token.strip() if scheme.lower() == "bearer" else "", secret),
        (headers.get("x-gitlab-token", ""), secret),
        (headers.get("x-hub-signature-256", ""), f"sha256={signature}"),
        (headers.get("x-gitea-signature", ""), signature),
    ]
    if expected := _standard_signature(secret, headers, body, now):
        proofs += [(given, expected) for given in headers.get("webhook-signature", "").split()]
    return any(given and hmac.compare_digest(_bytes(given), _bytes(expected)) for given, expected in proofs)


def delivery_id(headers: Mapping[str, str]) -> str:
    """The sender's own, which stays the same when it tries again."""
    return next((headers[name] for name in _ID_HEADERS if headers.get(name)), "")


def _standard_signature(secret: str, headers: Mapping[str, str], body: bytes, now: float) -> str:
    timestamp = headers.get("webhook-timestamp", "")
    if not (timestamp.isdecimal() and len(timestamp) < 15 and abs(int(timestamp) - now) <= TOLERANCE_SECONDS):
        return ""
    try:
        key = base64.b64decode(secret.removeprefix("whsec_") + "==")
    except (binascii.Error, ValueError):
        return ""
    signed = _bytes(f"{headers.get('webhook-id', '')}.{timestamp}.") + body
    # Decoding skips what is not base64, which could leave a key that anyone can guess.
    return "v1," + base64.b64encode(hmac.digest(key, signed, "sha256")).decode() if len(key) >= 12 else ""


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
