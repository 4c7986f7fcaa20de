"""nginx on loopback, which ends TLS and serves the console below a path."""

import contextlib
import getpass
import grp
import os
import shutil
import socket
import subprocess
from pathlib import Path

from tests.access.certificates import Authority
from tests.support.redis import free_port
from tests.support.waiting import until

_CONFIG = """
user {user};
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate {cert};
        ssl_certificate_key {key};
        location / {{ return 404; }}
        {location}
    }}
}}
"""


@contextlib.contextmanager
def proxying(folder, location):
    """Yield the origin of a server that has this `location` block, and nothing else."""
    program = shutil.which("nginx") or shutil.which("nginx", path=Path(__file__).parents[2] / ".tools/nginx/bin")
    assert program, "PATH has no nginx; scripts/install.sh nginx installs it"
    identity, port = Authority(folder).identity("proxy"), free_port()
    # Under root it would otherwise want a group named "nobody", which Debian lacks.
    user = f"{getpass.getuser()} {grp.getgrgid(os.getgid()).gr_name}"
    config = folder / "nginx.conf"
    config.write_text(_CONFIG.format(user=user, port=port, cert=identity.cert, key=identity.key, location=location))
    with subprocess.Popen([program, "-p", folder, "-c", config, "-e", "stderr"]) as process:

        def is_listening():
            assert process.poll() is None
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            until(is_listening)
            yield f"https://127.0.0.1:{port}"
        finally:
            process.kill()
