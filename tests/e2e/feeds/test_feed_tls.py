"""TLS and passwords, to PostgreSQL and to Redis."""

import datetime
from urllib.parse import quote

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from harness import free_port
from harness.database import WATCH_DOCS, Database
from harness.feed import Feed

PASSWORD = "hunter2 @/?#"
OWNER = f"owner:{quote(PASSWORD, safe='')}"


class Certificate:
    """For the host or user `name`. Without an issuer it is an authority."""

    def __init__(self, directory, name, issuer=None):
        self.key = ec.generate_private_key(ec.SECP256R1())
        self.subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        signer, now, day = issuer or self, datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        certificate = (
            x509.CertificateBuilder(
                signer.subject,
                self.subject,
                self.key.public_key(),
                x509.random_serial_number(),
                now - day,
                now + day,
            )
            .add_extension(x509.BasicConstraints(ca=issuer is None, path_length=None), critical=True)
            .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
            .sign(signer.key, hashes.SHA256())
        )
        pem = serialization.Encoding.PEM
        self.file, self.key_file = directory / f"{name}.crt", directory / f"{name}.key"
        self.file.write_bytes(certificate.public_bytes(pem))
        self.key_file.write_bytes(
            self.key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )


@pytest.fixture
def authority(tmp_path):
    return Certificate(tmp_path, "authority")


@pytest.fixture
def server(tmp_path, authority):
    return Certificate(tmp_path, "localhost", authority)


async def test_postgres_is_checked_as_far_as_sslmode_asks(stack, tmp_path, own_postgres, authority, server):
    database = Database(own_postgres.url())
    database.create_docs("a")
    database.run(
        f"CREATE ROLE owner SUPERUSER LOGIN PASSWORD '{PASSWORD}'; CREATE ROLE carded SUPERUSER LOGIN"
    )
    database.run(f"CREATE ROLE feed LOGIN PASSWORD '{PASSWORD}'; GRANT USAGE ON SCHEMA ragweir TO feed")
    database.run("GRANT SELECT, UPDATE, DELETE ON ragweir.outbox TO feed")

    def url(query, user=OWNER, host="localhost"):
        return f"postgres://{user}@{host}:{own_postgres.port}/postgres?hostaddr=127.0.0.1&{query}"

    assert "TLS" in Database(url("sslmode=require")).setup(*WATCH_DOCS).stderr, "no fallback to plain text"

    own_postgres.stop()
    for name, file in [
        ("server.crt", server.file),
        ("server.key", server.key_file),
        ("ca.crt", authority.file),
    ]:
        own_postgres.write(name, file.read_bytes())
    rules = [
        "host all postgres all trust",
        "hostssl all carded all cert",
        "hostssl all all all scram-sha-256",
    ]
    own_postgres.write("pg_hba.conf", "\n".join(rules).encode())
    own_postgres.start("ssl=on", "ssl_ca_file=ca.crt")

    trusted, stranger = (
        f"sslrootcert={authority.file}",
        f"sslrootcert={Certificate(tmp_path, 'stranger').file}",
    )
    card = Certificate(tmp_path, "carded", authority)
    for attempt, refusal in [
        (url(""), None),
        (url("sslmode=require&channel_binding=require"), None),
        (url(f"sslmode=verify-full&{trusted}"), None),
        (url(f"sslmode=verify-ca&{trusted}", host="127.0.0.1"), None),
        (url(f"sslcert={card.file}&sslkey={card.key_file}", user="carded"), None),
        (url("sslmode=disable"), "no encryption"),
        (url(f"sslmode=verify-full&{trusted}", host="127.0.0.1"), "not valid for name"),
        (url(f"sslmode=require&{stranger}"), "UnknownIssuer"),
        (url("sslmode=verify-full"), "certificate"),
        (url("sslrootcert=missing.pem"), "missing.pem"),
        (url("", user="owner:hunter2"), "password authentication failed"),
    ]:
        result = Database(attempt).setup(*WATCH_DOCS)
        assert result.returncode == (1 if refusal else 0), (attempt, result.stderr)
        assert (refusal or "") in result.stderr
        assert "hunter2" not in result.stderr

    bridge = await stack.bridge(await stack.redis())
    flags = ("postgres", "--database", url(f"sslmode=verify-full&{trusted}", user="feed"))
    wrong = Feed(stack, bridge.admin, *flags, env={"PGPASSWORD": "hunter2"})
    await wrong.fails("source")
    right = Feed(stack, bridge.admin, *flags, env={"PGPASSWORD": PASSWORD})
    database.run("DELETE FROM docs")
    await right.reports(changes_total=1, pending=0)
    assert "hunter2" not in wrong.process.log + right.process.log


async def test_a_stream_is_followed_over_tls_with_a_password(stack, tmp_path, authority, server):
    port = free_port()
    source = await stack.redis(
        *("--tls-port", port, "--tls-auth-clients", "no"),
        *("--tls-cert-file", server.file, "--tls-key-file", server.key_file),
    )
    source.client.execute_command("ACL", "SETUSER", "feed", "on", ">hunter2", "~ragweir-purges*", "+@all")
    source.client.xadd("ragweir-purges", {"format": 1, "purge": '{"tenant":"acme"}'})
    bridge = await stack.bridge(source)

    def follow(password, roots):
        env = {
            "RAGWEIR_STREAM_URL": f"rediss://feed:{password}@localhost:{port}",
            "SSL_CERT_FILE": str(roots.file),
        }
        return Feed(stack, bridge.admin, "redis-stream", env=env)

    refused = [follow("hunter2", Certificate(tmp_path, "stranger")), follow("hunter2x", authority)]
    for feed in refused:
        await feed.fails("source")
    accepted = follow("hunter2", authority)
    await accepted.reports(changes_total=1)
    assert not [feed for feed in (*refused, accepted) if "hunter2" in feed.process.log]
