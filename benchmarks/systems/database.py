"""A real PostgreSQL, tuned for speed in every way but durability."""

import asyncio
import contextlib
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from benchmarks.systems import PEERS
from benchmarks.systems.servers import HOST, free_port, serving


class PostgreSql:
    SETTINGS = {
        "listen_addresses": HOST,
        "unix_socket_directories": "",
        "fsync": "on",
        "synchronous_commit": "on",
        "max_connections": 600,
        "shared_buffers": "1GB",
        # No checkpoint of its own falls within a measurement.
        "max_wal_size": "8GB",
        "checkpoint_timeout": "30min",
        "jit": "off",
    }

    def __init__(self):
        self.port = free_port()
        self.url = f"postgresql://bench@{HOST}:{self.port}/postgres?sslmode=disable"

    @contextlib.asynccontextmanager
    async def running(self):
        programs = _postgresql_programs()
        # PostgreSQL refuses to run as root.
        identity = {"user": "nobody", "group": pwd.getpwnam("nobody").pw_gid} if os.geteuid() == 0 else {}
        with tempfile.TemporaryDirectory(prefix="bench-postgres-") as folder:
            if identity:
                shutil.chown(folder, **identity)
            initdb = [programs / "initdb", "-D", "data", "-U", "bench", "-A", "trust", "-E", "UTF8", "--no-locale"]
            await asyncio.to_thread(
                subprocess.run, initdb, cwd=folder, check=True, stdout=subprocess.DEVNULL, **identity
            )
            settings = (f"--{name}={value}" for name, value in self.SETTINGS.items())
            command = [programs / "postgres", "-D", "data", "-p", self.port, *settings]
            async with serving(command, folder, self._answers, stop=signal.SIGQUIT, **identity) as self.pid:
                self.version = (await self.ask("SHOW server_version")).split()[0]
                syncs = [f"{name} {await self.ask(f'SHOW {name}')}" for name in ("fsync", "synchronous_commit")]
                self.durability = ", ".join(syncs)
                yield self

    async def ask(self, query):
        async with await psycopg.AsyncConnection.connect(self.url) as connection:
            return (await (await connection.execute(query)).fetchone())[0]

    async def _answers(self):
        with contextlib.suppress(psycopg.OperationalError):
            return await self.ask("SELECT true")


def _postgresql_programs():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    folders = os.pathsep.join(map(str, [os.environ["PATH"], *debian, PEERS.with_name("postgresql") / "bin"]))
    if not (initdb := shutil.which("initdb", path=folders)):
        raise RuntimeError("found no PostgreSQL; run scripts/install_peers.sh")
    return Path(initdb).resolve().parent
