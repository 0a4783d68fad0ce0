"""Decides what the status server's Secret should hold. No I/O.

Clients read the CA once and may train for months, so whatever they trust today must go on working: a CA is renewed
with the same key and name, and one that we cannot sign with stays in the bundle until it expires.
"""

import ipaddress
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.utils import CryptographyDeprecationWarning
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

CA_LIFETIME = timedelta(days=3653)
CA_RENEWAL = timedelta(days=730)
"""How long before its end a CA is renewed, and so how long a client may go without reading it again."""
LEAF_LIFETIME = timedelta(days=90)
LEAF_RENEWAL = timedelta(days=30)
_CLOCK_SKEW = timedelta(hours=1)

_PEM_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_UNREADABLE = (
    ValueError,
    UnsupportedAlgorithm,
    x509.InvalidVersion,
    x509.DuplicateExtension,
    x509.UnsupportedGeneralNameType,
)
_Key = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey


class _Authority(NamedTuple):
    certificate: x509.Certificate
    key: _Key


def renew(data: Mapping[str, bytes], hosts: Sequence[str], now: datetime) -> dict[str, bytes]:
    """Return the Secret's data, fit to serve `hosts`. It equals `data` if nothing is missing or due."""
    renewed = dict(data)
    trusted = [ca for ca in _read_certificates(data.get("ca.crt", b"")) if ca.not_valid_after_utc > now]
    authority = _find_authority(trusted, _read_key(data.get("ca.key", b"")))
    if authority is None:
        authority = _make_authority(_name("Shunter status server CA"), _new_key(), now)
        renewed["ca.key"] = _key_pem(authority.key)
    elif authority.certificate.not_valid_after_utc - now < CA_RENEWAL:
        authority = _make_authority(authority.certificate.subject, authority.key, now, _key_id(authority.certificate))
    if authority.certificate not in trusted:
        trusted.insert(0, authority.certificate)
        renewed["ca.crt"] = b"".join(map(_certificate_pem, trusted))

    leaf = next(iter(_read_certificates(data.get("tls.crt", b""))), None)
    # The old certificate's names are kept, because running pods and replicas with other flags still use them.
    names = list(dict.fromkeys([*(_names_in(leaf) if leaf else ()), *map(_general_name, hosts)]))
    if not (leaf and _still_serves(leaf, _read_key(data.get("tls.key", b"")), trusted, names, now)):
        key = _new_key()
        renewed["tls.crt"] = _certificate_pem(_make_leaf(authority, key, names, now))
        renewed["tls.key"] = _key_pem(key)
    return renewed


def _find_authority(trusted: Iterable[x509.Certificate], key: _Key | None) -> _Authority | None:
    if key is None:
        return None
    ours = [ca for ca in trusted if ca.public_key() == key.public_key() and _passes_as_strict_ca(ca)]
    return _Authority(max(ours, key=lambda ca: ca.not_valid_after_utc), key) if ours else None


def _passes_as_strict_ca(certificate: x509.Certificate) -> bool:
    """Whether Python 3.13 and later, which verify strictly, accept it as a CA."""
    try:
        constraints = certificate.extensions.get_extension_for_class(x509.BasicConstraints)
        usage = certificate.extensions.get_extension_for_class(x509.KeyUsage)
        _key_id(certificate)
    except x509.ExtensionNotFound:
        return False
    return constraints.critical and constraints.value.ca and usage.value.key_cert_sign


def _still_serves(
    leaf: x509.Certificate,
    key: _Key | None,
    trusted: Iterable[x509.Certificate],
    names: Iterable[x509.GeneralName],
    now: datetime,
) -> bool:
    return (
        key is not None
        and leaf.public_key() == key.public_key()
        and leaf.not_valid_before_utc <= now < leaf.not_valid_after_utc - LEAF_RENEWAL
        and set(names) <= set(_names_in(leaf))
        and any(isinstance(extension.value, x509.AuthorityKeyIdentifier) for extension in leaf.extensions)
        and any(_passes_as_strict_ca(ca) and _issued(ca, leaf) for ca in trusted)
    )


def _issued(ca: x509.Certificate, leaf: x509.Certificate) -> bool:
    try:
        leaf.verify_directly_issued_by(ca)
    except (ValueError, TypeError, InvalidSignature):
        return False
    return True


def _make_authority(
    name: x509.Name, key: _Key, now: datetime, key_id: x509.SubjectKeyIdentifier | None = None
) -> _Authority:
    certificate = (
        _draft(name, name, key, now, CA_LIFETIME)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_key_usage(signs_certificates=True), critical=True)
        .add_extension(key_id or x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    return _Authority(certificate, key)


def _make_leaf(authority: _Authority, key: _Key, names: Iterable[x509.GeneralName], now: datetime) -> x509.Certificate:
    issuer_id = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(_key_id(authority.certificate))
    return (
        _draft(_name("Shunter status server"), authority.certificate.subject, key, now, LEAF_LIFETIME)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(_key_usage(signs_certificates=False), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(issuer_id, critical=False)
        .sign(authority.key, hashes.SHA256())
    )


def _draft(
    subject: x509.Name, issuer: x509.Name, key: _Key, now: datetime, lifetime: timedelta
) -> x509.CertificateBuilder:
    draft = x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
    return draft.not_valid_before(now - _CLOCK_SKEW).not_valid_after(now + lifetime)


def _key_usage(*, signs_certificates: bool) -> x509.KeyUsage:
    unused = ("content_commitment", "key_encipherment", "data_encipherment", "key_agreement", "crl_sign")
    return x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=signs_certificates,
        **dict.fromkeys((*unused, "encipher_only", "decipher_only"), False),
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _names_in(leaf: x509.Certificate) -> list[x509.GeneralName]:
    try:
        return list(leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value)
    except x509.ExtensionNotFound:
        return []


def _key_id(ca: x509.Certificate) -> x509.SubjectKeyIdentifier:
    return ca.extensions.get_extension_for_class(x509.SubjectKeyIdentifier).value


def _new_key() -> _Key:
    # Every report needs a TLS handshake, and an elliptic-curve key signs one many times faster than RSA.
    return ec.generate_private_key(ec.SECP256R1())


def _read_certificates(pem: bytes) -> list[x509.Certificate]:
    certificates = []
    # The CA that Kubeflow Trainer makes has serial number 0, which draws a warning.
    with warnings.catch_warnings(action="ignore", category=CryptographyDeprecationWarning):
        for block in _PEM_CERTIFICATE.findall(pem):
            with suppress(*_UNREADABLE):
                certificate = x509.load_pem_x509_certificate(block)
                # These parts are parsed on first use.
                # Using them now makes a damaged certificate count as a missing one.
                _ = certificate.subject, certificate.extensions, certificate.public_key()
                certificates.append(certificate)
    return certificates


def _read_key(pem: bytes) -> _Key | None:
    try:
        key = serialization.load_pem_private_key(pem, password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return None
    return key if isinstance(key, _Key) else None


def _certificate_pem(certificate: x509.Certificate) -> bytes:
    return certificate.public_bytes(serialization.Encoding.PEM)


def _key_pem(key: _Key) -> bytes:
    form = serialization.PrivateFormat.PKCS8
    return key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption())
