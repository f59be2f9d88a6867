"""TLS on every port of a Redis, and a password for every user."""

import datetime
import ipaddress
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

# The rights that docs/guides/redis.md asks for.
DATA_RIGHTS = "~ragweir:* &ragweir:* +@all -@admin -@dangerous +info +role"
SENTINEL_RIGHTS = "+role +sentinel|masters +sentinel|master"


class Security:
    # With every character that a URL must escape.
    password = "hunter2,@/?#%&"
    sentinel_password = "swordfish,@/?#%&"
    operator_password = "operator"

    def __init__(self, directory: Path, name: str = "redis") -> None:
        """Makes a certificate for 127.0.0.1 that is its own authority."""
        self.certificate, self.key = directory / f"{name}.crt", directory / f"{name}.key"
        key = ec.generate_private_key(ec.SECP256R1())
        subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        host = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
        builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
        certificate = builder.add_extension(host, critical=False).sign(key, hashes.SHA256())
        self.certificate.write_bytes(certificate.public_bytes(Encoding.PEM))
        self.key.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))

    @property
    def environment(self) -> dict[str, str]:
        """Has a bridge trust the certificate."""
        return {"SSL_CERT_FILE": str(self.certificate)}

    def settings(self, port: int, sentinel: bool) -> list[str]:
        password = self.sentinel_password if sentinel else self.password
        return [
            *("port 0", f"tls-port {port}", "tls-auth-clients no", "tls-replication yes", "tls-cluster yes"),
            f'tls-cert-file "{self.certificate}"',
            f'tls-ca-cert-file "{self.certificate}"',
            f'tls-key-file "{self.key}"',
            f"requirepass {self.operator_password}",
            *([] if sentinel else [f"masterauth {self.operator_password}"]),
            f"user ragweir on >{password} {SENTINEL_RIGHTS if sentinel else DATA_RIGHTS}",
        ]
