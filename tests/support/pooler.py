"""PgBouncer in transaction mode, before a throwaway PostgreSQL."""

import shutil
import subprocess
from contextlib import contextmanager

import psycopg

from .postgres import as_unprivileged, free_port, missing, unprivileged_folder
from .waiting import until

SETTINGS = """
[databases]
postgres = host=127.0.0.1 port={upstream}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
pool_mode = transaction
default_pool_size = 4
server_login_retry = 1
auth_type = trust
auth_file = users
"""


@contextmanager
def pooler(cluster):
    """Gives the URL to connect to."""
    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    if program is None:
        missing("No PgBouncer. Install it: apt-get install pgbouncer.")
    folder, port = unprivileged_folder("onward-pooler-"), free_port()
    (folder / "settings.ini").write_text(SETTINGS.format(upstream=cluster.port, port=port))
    (folder / "users").write_text('"onward" ""\n')
    url = f"postgresql://onward@127.0.0.1:{port}/postgres"

    def is_up():
        try:
            psycopg.connect(url).close()
        except psycopg.OperationalError:
            return False
        return True

    with subprocess.Popen([program, "-q", "settings.ini"], cwd=folder, **as_unprivileged()) as process:
        try:
            until(is_up)
            yield url
        finally:
            process.kill()
            shutil.rmtree(folder)
