"""Real PostgreSQL servers: one that stands for the image's, and one that stands for a deployer's own."""

import contextlib
import os
import pwd
import shutil
import tempfile
from pathlib import Path

from tests.deploy.files import run
from tests.support.postgresql import PostgreSql, postgresql_program

USER = {"user": "nobody", "group": pwd.getpwnam("nobody").pw_gid} if os.geteuid() == 0 else {}
"""Options of a subprocess. PostgreSQL refuses to run as root."""


@contextlib.contextmanager
def server_folder():
    """Gives a folder that PostgreSQL's user owns. That user cannot enter pytest's folders."""
    with tempfile.TemporaryDirectory(prefix="stepwell-postgresql-") as folder:
        if USER:
            shutil.chown(folder, **USER)
        yield Path(folder)


def initialize(env):
    """Do what the image's entrypoint does with an empty volume: make the user, and a database of the same name."""
    user, data = env["POSTGRES_USER"], Path(env["PGDATA"])
    options = {"env": env, "cwd": "/", **USER}
    initdb = [postgresql_program("initdb"), f"--username={user}", "--auth=scram-sha-256", "--encoding=UTF8"]
    with server_folder() as folder:
        (folder / "password").write_text(env["POSTGRES_PASSWORD"])
        (folder / "password").chmod(0o644)
        run([*initdb, f"--pwfile={folder / 'password'}", "--no-locale", "--no-sync"], **options)
    (data / "pg_hba.conf").write_text("host all all all scram-sha-256\n")
    # The usual folder of the socket belongs to the machine's own server.
    (data / "postgresql.auto.conf").write_text("unix_socket_directories = ''\nfsync = off\n")
    run([postgresql_program("postgres"), "--single", "postgres"], input=f"CREATE DATABASE {user}\n", **options)


@contextlib.contextmanager
def server_with_tls():
    """Gives a server, and the certificate that a client must trust."""
    with server_folder() as folder:
        subject = "-subj /CN=database -addext subjectAltName=IP:127.0.0.1"
        run(f"openssl req -x509 -newkey rsa:2048 -nodes {subject} -keyout key -out crt", cwd=folder, **USER)
        files = {"ssl_cert_file": folder / "crt", "ssl_key_file": folder / "key"}
        with PostgreSql({"fsync": "off", "ssl": "on", **files}) as server:
            yield server, folder / "crt"
