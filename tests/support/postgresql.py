"""A real PostgreSQL on loopback, for the tests, the chaos trial and the benchmarks.

The benchmarks' peers import this in their own environments, which have neither Stepwell nor pytest.
"""

import contextlib
import functools
import os
import pwd
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import psutil
import psycopg

from tests.support.ports import free_port
from tests.support.waiting import until

_QUICK = {"fsync": "off", "shared_buffers": "32MB", "jit": "off"}
# With `user`, Popen makes a full fork, in which gRPC's fork handlers can abort the child.
_AS_USER = "import os, sys; _, u, g, *c = sys.argv; os.setgid(int(g)); os.setuid(int(u)); os.execv(c[0], c)"


@functools.cache
def postgresql_folder(*, vectors=False):
    """Gives the folder of the first PostgreSQL's programs, or of the first that has pgvector 0.8 or later, or None."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    home = Path("/opt/stepwell-tests") if os.geteuid() == 0 else Path(__file__).parents[2] / ".tools"
    ours = [home / name / "bin" for name in ("postgresql", "pgvector")]
    programs = (shutil.which("initdb", path=folder) for folder in (os.environ["PATH"], *debian, *ours))
    folders = (Path(initdb).resolve().parent for initdb in programs if initdb)
    return next((folder for folder in folders if not vectors or _has_pgvector(folder)), None)


def postgresql_program(name, *, vectors=False):
    folder = postgresql_folder(vectors=vectors)
    assert folder, f"found no such PostgreSQL; run scripts/install.sh {'pgvector' if vectors else 'postgresql'}"
    return folder / name


def _has_pgvector(folder):
    if not (folder / "pg_config").exists():
        return False
    shared = subprocess.check_output([folder / "pg_config", "--sharedir"], text=True).strip()
    control = Path(shared, "extension/vector.control")
    return control.exists() and not re.search(r"default_version = '0\.[0-7]\.", control.read_text())


class PostgreSql:
    """A server for the length of a `with` block, which can be killed or frozen, and started again on its data."""

    def __init__(self, settings=_QUICK, *, vectors=False, **options):
        """With `vectors`, it has pgvector. `options` are for `subprocess.Popen`."""
        self._vectors = vectors
        self._options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.STDOUT, **options}
        self.port = free_port()
        self.url = self.url_of("postgres")
        self._settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": "", **settings}
        # PostgreSQL refuses to run as root.
        self._owner = pwd.getpwnam("nobody")[2:4] if os.geteuid() == 0 else ()

    def __enter__(self):
        self._folder = tempfile.mkdtemp(prefix="stepwell-postgresql-")
        if self._owner:
            os.chown(self._folder, *self._owner)
        options = ["-D", "data", "-U", "stepwell", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        assert self._spawn("initdb", *options).wait() == 0
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self._folder)

    def url_of(self, name):
        return f"postgresql://stepwell@127.0.0.1:{self.port}/{name}"

    def start(self):
        settings = (f"--{name}={value}" for name, value in self._settings.items())
        self.process = self._spawn("postgres", "-D", "data", "-p", str(self.port), *settings)
        until(self._answers, 60)

    def kill(self, number=signal.SIGQUIT):
        """SIGQUIT ends it as a crash would: it recovers from its log at the next start."""
        self.thaw()
        self.process.send_signal(number)
        self.process.wait()

    def freeze(self):
        self._signal_all(signal.SIGSTOP)

    def thaw(self):
        self._signal_all(signal.SIGCONT)

    def execute(self, statement):
        with psycopg.connect(self.url, autocommit=True, connect_timeout=5) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    @contextlib.contextmanager
    def empty_schema(self):
        """Gives the URL of a database that looks empty. A schema is made in a fiftieth of a database's time."""
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE SCHEMA {name}")
        yield f"{self.url}?options=-csearch_path%3D{name}"
        self.execute(f"DROP SCHEMA {name} CASCADE")

    def _spawn(self, program, *words):
        command = [postgresql_program(program, vectors=self._vectors), *words]
        if self._owner:
            command = [sys.executable, "-IS", "-c", _AS_USER, *map(str, self._owner), *command]
        return subprocess.Popen(command, cwd=self._folder, **self._options)

    def _answers(self):
        assert self.process.poll() is None, "PostgreSQL ended while it started"
        with contextlib.suppress(psycopg.OperationalError):
            return self.execute("SELECT true")

    def _signal_all(self, number):
        if self.process.poll() is None:
            self.process.send_signal(number)
            for child in psutil.Process(self.process.pid).children():
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.send_signal(number)
