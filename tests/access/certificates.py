"""A certificate authority for one test run."""

import datetime
import ipaddress

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from stepwell import Tls

PEM = serialization.Encoding.PEM
LOOPBACK = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))


class Authority:
    def __init__(self, folder):
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = folder.name
        self.file = folder / "ca.crt"
        may_sign = x509.KeyUsage(*[False] * 5, True, True, False, False)
        self.file.write_bytes(self._sign(self._name, self._key, x509.BasicConstraints(True, None), may_sign))

    def identity(self, name, *, host=None):
        """For 127.0.0.1, unless it is for a host name."""
        key, files = ec.generate_private_key(ec.SECP256R1()), [self._folder / f"{name}.{end}" for end in ("crt", "key")]
        files[0].write_bytes(
            self._sign(name, key, x509.SubjectAlternativeName([x509.DNSName(host) if host else LOOPBACK]))
        )
        files[1].write_bytes(key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        return Tls(self.file, *files)

    def _sign(self, name, key, *extensions):
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={one}") for one in (self._name, name))
        draft = x509.CertificateBuilder(
            issuer, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        ids = (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        )
        for extension in (*extensions, *ids):
            draft = draft.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return draft.sign(self._key, hashes.SHA256()).public_bytes(PEM)
