"""A small certificate authority, and checks on a certificate that the operator brings."""

import ipaddress
import ssl
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedvambn_shared.deployment.documents import now, read_file, write_file
from fedvambn_shared.deployment.keys import write_key
from fedvambn_shared.errors import FedvambnError

_AUTHORITY_LIFE = timedelta(days=3650)
_SERVER_LIFE = timedelta(days=390)


@dataclass(frozen=True)
class Authority:
    key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate

    @classmethod
    def create(cls) -> Self:
        key = ec.generate_private_key(ec.SECP256R1())
        signs_certificates = x509.KeyUsage(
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
        certificate = (
            _draft("fedvambn authority", key, _AUTHORITY_LIFE)
            .issuer_name(_name("fedvambn authority"))
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(signs_certificates, critical=True)
        )
        return cls(key, certificate.sign(key, SHA256()))

    @property
    def pem(self) -> str:
        return self.certificate.public_bytes(Encoding.PEM).decode()

    def issue(self, host: str, stem: Path) -> None:
        """Writes a server's certificate and key, with the suffixes .pem and .key."""
        key = ec.generate_private_key(ec.SECP256R1())
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        certificate = (
            _draft("fedvambn server", key, _SERVER_LIFE)
            .issuer_name(self.certificate.subject)
            .add_extension(x509.SubjectAlternativeName([_subject(host)]), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(issuer, critical=False)
        ).sign(self.key, SHA256())
        write_file(stem.with_suffix(".pem"), certificate.public_bytes(Encoding.PEM))
        write_key(stem.with_suffix(".key"), key)


def read_current(path: Path, remedy: str) -> x509.Certificate:
    """The file's first certificate, if it is valid today."""
    try:
        certificate = x509.load_pem_x509_certificates(read_file(path))[0]
    except ValueError as error:
        raise FedvambnError(f"{path} holds no certificate in PEM form. {remedy}") from error
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    if end < now():
        raise FedvambnError(f"The certificate {path} expired on {end:%Y-%m-%d}. {remedy}")
    if start > now():
        raise FedvambnError(
            f"The certificate {path} is valid only from {start:%Y-%m-%d %H:%M} UTC. "
            "Check this machine's clock."
        )
    return certificate


def check_given(certificate: Path, key: Path, host: str) -> None:
    """Whether sites trust its issuer shows in a rehearsal."""
    found = read_current(certificate, "Put a current one in its place.")
    names = [
        name
        for extension in found.extensions
        if isinstance(extension.value, x509.SubjectAlternativeName)
        for name in extension.value
    ]
    if not {_subject(host), x509.DNSName(f"*.{host.partition('.')[2]}")} & set(names):
        listed = ", ".join(str(name.value) for name in names) or "no host"
        raise FedvambnError(
            f"The certificate {certificate} is for {listed}, not for {host}. Use an address that "
            "it names, or another certificate."
        )
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise FedvambnError(
            f"{key} is not the key of the certificate {certificate}, or cannot be read. Give its "
            "key in PEM form, without a password."
        ) from error


def _draft(
    subject: str, key: ec.EllipticCurvePrivateKey, life: timedelta
) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .subject_name(_name(subject))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now() - timedelta(days=1))
        .not_valid_after(now() + life)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _subject(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
