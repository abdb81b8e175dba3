"""The certificates with which the proxy stands in for services. Its keys live in this process's memory."""

import secrets
import ssl
import tempfile
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

import certifi
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_LIFETIME = timedelta(days=3650)
_ISSUER = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "steerbot sandbox proxy")])
_SERVER = x509.Name([x509.NameAttribute(NameOID.ORGANIZATION_NAME, "steerbot")])
_SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=True,
    encipher_only=False,
    decipher_only=False,
)


class Authority:
    """Only sandboxes trust it. All calls block."""

    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        draft = self._draft(_ISSUER, self._key)
        draft = draft.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        draft = draft.add_extension(_SIGNS_CERTIFICATES, critical=True)
        hosts_own = Path(ssl.get_default_verify_paths().cafile or certifi.where()).read_bytes()
        self.trusted = hosts_own + b"\n" + self._signed(draft)  # a command reaches allowed hosts directly

    def context_for(self, host: str) -> ssl.SSLContext:
        key = ec.generate_private_key(ec.SECP256R1())
        draft = self._draft(_SERVER, key)
        draft = draft.add_extension(x509.SubjectAlternativeName(_names(host)), critical=False)
        draft = draft.add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        # `ssl` loads a key only from a file, so the one there is encrypted.
        password = secrets.token_hex(16).encode()
        encryption = serialization.BestAvailableEncryption(password)
        locked = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(locked + self._signed(draft))
            context.load_cert_chain(file.name, password=password)
        return context

    def _draft(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        now = datetime.now(UTC)
        draft = x509.CertificateBuilder(
            issuer_name=_ISSUER,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(days=1),
            not_valid_after=now + _LIFETIME,
        )
        # Python 3.13 refuses a chain without these.
        draft = draft.add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        return draft.add_extension(signer, critical=False)

    def _signed(self, draft: x509.CertificateBuilder) -> bytes:
        return draft.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def _names(host: str) -> list[x509.GeneralName]:
    with suppress(ValueError):
        return [x509.IPAddress(ip_address(host))]
    return [x509.DNSName(host)]
