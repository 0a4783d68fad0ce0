"""What the Secret holds over the years, judged by OpenSSL's strict verification and by cryptography's."""

import ssl
import warnings
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.verification import PolicyBuilder, Store

from shunter.controller.progress.certificates import renew
from tests.progress.harness import strict_context

HOST = "shunter.kubeflow-system.svc"
NOW = datetime.now(UTC)
YEAR = timedelta(days=365)


@pytest.fixture
def handshake(tmp_path):
    """Connect, in memory, a strict client that trusts `ca` to a server that has `data`."""

    def connect(data, ca, host=HOST):
        (tmp_path / "pair.pem").write_bytes(data["tls.crt"] + data["tls.key"])
        serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        serving.load_cert_chain(tmp_path / "pair.pem")
        up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
        client = strict_context(ca.decode()).wrap_bio(down, up, server_hostname=host)
        for side in (client, serving.wrap_bio(up, down, server_side=True)):
            with suppress(ssl.SSLWantReadError):
                side.do_handshake()
        client.do_handshake()
        return client.getpeercert(binary_form=True)

    return connect


def verify_at(moment, data, ca):
    verifier = PolicyBuilder().store(Store(x509.load_pem_x509_certificates(ca))).time(moment)
    return verifier.build_server_verifier(x509.DNSName(HOST)).verify(
        x509.load_pem_x509_certificate(data["tls.crt"]), []
    )


def changed(before, after):
    return {key for key in before | after if before.get(key) != after.get(key)}


@pytest.fixture(scope="module")
def trainers_secret():
    """In the form that Kubeflow Trainer leaves behind: RSA keys in PKCS #1, and a CA with serial number 0."""
    ca_key, key = (rsa.generate_private_key(65537, 2048) for _ in range(2))

    def draft(common_name, public_key, serial, lifetime, *, ca):
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={name}") for name in ("trainer-ca", common_name))
        usage = x509.KeyUsage(True, False, True, False, False, ca, False, False, False)
        return (
            x509.CertificateBuilder(issuer, subject, public_key, serial)
            .not_valid_before(NOW - timedelta(hours=1))
            .not_valid_after(NOW + lifetime)
            .add_extension(usage, critical=True)
            .add_extension(x509.BasicConstraints(ca, None), critical=True)
            .add_extension(x509.SubjectAlternativeName([x509.DNSName(common_name)]), critical=False)
        )

    key_id = x509.SubjectKeyIdentifier(b"not a hash of the key")
    issuer_id = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(key_id)
    drafts = {
        "ca.crt": draft("trainer-ca", ca_key.public_key(), 0, 10 * YEAR, ca=True).add_extension(key_id, False),
        "tls.crt": draft(HOST, key.public_key(), 1, YEAR, ca=False).add_extension(issuer_id, False),
    }
    with warnings.catch_warnings(action="ignore"):
        signed = {name: each.sign(ca_key, hashes.SHA256()).public_bytes(Encoding.PEM) for name, each in drafts.items()}
    return signed | {
        name: each.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
        for name, each in {"ca.key": ca_key, "tls.key": key}.items()
    }


def test_a_new_certificate_passes_strict_verification_for_its_hosts_alone(handshake):
    hosts = [HOST, "127.0.0.1", "::1", f"{'a' * 63}.{'b' * 63}.svc"]
    data = renew({}, hosts, NOW)

    assert all(handshake(data, data["ca.crt"], host) for host in hosts)
    with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
        handshake(data, data["ca.crt"], "another.svc")


def test_only_the_leaf_rotates_and_only_when_it_is_due():
    data = renew({}, [HOST], NOW)

    assert renew(data, [HOST], NOW + timedelta(days=59)) == data
    assert changed(data, renew(data, [HOST], NOW + timedelta(days=61))) == {"tls.crt", "tls.key"}


def test_a_client_that_read_the_ca_once_can_connect_for_ten_years_and_later_ones_beyond():
    first = data = renew({}, [HOST], NOW)
    for week in range(12 * 52):
        moment = NOW + timedelta(weeks=week)
        assert verify_at(moment, data, data["ca.crt"])
        if moment < NOW + 10 * YEAR:
            assert verify_at(moment, data, first["ca.crt"])
        data = renew(data, [HOST], moment)


def test_a_renewed_ca_is_bundled_with_the_old_and_either_verifies(handshake):
    old = renew({}, [HOST], NOW - 9 * YEAR)
    data = renew(old, [HOST], NOW)
    new_ca = data["ca.crt"].removesuffix(old["ca.crt"])

    assert new_ca not in (b"", data["ca.crt"])
    assert all(handshake(data, ca) for ca in (old["ca.crt"], new_ca, data["ca.crt"]))


def test_replicas_with_different_hosts_settle_on_one_certificate(handshake):
    data = renew(renew({}, [HOST], NOW), ["10.0.0.1"], NOW)

    assert renew(data, [HOST], NOW) == renew(data, ["10.0.0.1"], NOW) == data
    assert handshake(data, data["ca.crt"])


def test_trainers_secret_is_used_as_it_is(trainers_secret, handshake):
    assert renew(trainers_secret, [HOST], NOW) == trainers_secret
    assert handshake(trainers_secret, trainers_secret["ca.crt"])


def test_trainers_ca_signs_the_next_leaf(trainers_secret, handshake):
    data = renew(trainers_secret | {"notes": b"kept"}, [HOST, "10.0.0.1"], NOW)

    assert changed(trainers_secret | {"notes": b"kept"}, data) == {"tls.crt", "tls.key"}
    assert handshake(data, trainers_secret["ca.crt"], "10.0.0.1")


def test_a_ca_without_its_key_stays_trusted_and_its_leaf_serves_until_due(handshake):
    old = renew({}, [HOST], NOW) | {"ca.key": b""}
    data = renew(old, [HOST], NOW)
    later = NOW + timedelta(days=61)

    assert changed(old, data) == {"ca.crt", "ca.key"}
    assert all(handshake(data, ca) for ca in (old["ca.crt"], data["ca.crt"]))
    assert verify_at(later, renew(data, [HOST], later), data["ca.crt"])


@pytest.mark.parametrize("key", ["ca.crt", "ca.key", "tls.crt", "tls.key"])
@pytest.mark.parametrize("damage", ["empty", "garbage", "another Secret's"])
def test_a_damaged_secret_is_repaired_in_one_step(handshake, key, damage):
    garbage = b"-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n\xff"
    wrong = {"empty": b"", "garbage": garbage}.get(damage, renew({}, [HOST], NOW)[key])
    data = renew(renew({}, [HOST], NOW) | {key: wrong}, [HOST], NOW)

    assert handshake(data, data["ca.crt"])
    assert renew(data, [HOST], NOW) == data


def test_a_certificate_that_loads_but_has_a_damaged_extension_is_replaced(handshake):
    data = renew({}, [HOST], NOW)
    der = ssl.PEM_cert_to_DER_cert(data["tls.crt"].decode())
    name = bytes([len(HOST)]) + HOST.encode()
    damaged = ssl.DER_cert_to_PEM_cert(der.replace(name, b"\x7f" + name[1:])).encode()
    assert x509.load_pem_x509_certificate(damaged)

    assert handshake(renew(data | {"tls.crt": damaged}, [HOST], NOW), data["ca.crt"])
