"""A throwaway MariaDB on loopback, from the binaries that are installed."""

import os
import shutil
import subprocess
from contextlib import contextmanager, suppress

from support.postgres import as_unprivileged, free_port, missing, unprivileged_folder
from support.waiting import until

_SMALL = ["--innodb-buffer-pool-size=16M", "--innodb-log-file-size=4M", "--innodb-flush-log-at-trx-commit=0"]


@contextmanager
def throwaway_mariadb():
    """Gives its port, and a connection as root to its database `legacy`."""
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
    server, installer = (shutil.which(name, path=path) for name in ("mariadbd", "mariadb-install-db"))
    if not (server and installer):
        missing("No MariaDB. Install it (apt-get install mariadb-server).")
    import pymysql

    folder, port = unprivileged_folder("onward-mariadb-"), free_port()
    common = ["--no-defaults", f"--datadir={folder}/data", f"--tmpdir={folder}", *_SMALL]
    options = {"cwd": folder, **as_unprivileged()}

    def connect():
        assert process.poll() is None, (folder / "log").read_text()
        with suppress(pymysql.OperationalError):
            return pymysql.connect(host="127.0.0.1", port=port, user="root", autocommit=True)

    try:
        install = [installer, *common, "--auth-root-authentication-method=normal", "--skip-test-db"]
        done = subprocess.run(install, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        listen = ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket", "--skip-name-resolve"]
        with subprocess.Popen([server, *common, *listen, f"--log-error={folder}/log"], **options) as process:
            try:
                with until(connect) as root:
                    root.query("CREATE DATABASE legacy CHARACTER SET utf8mb4")
                    root.select_db("legacy")
                    yield port, root
            finally:
                process.kill()
    finally:
        shutil.rmtree(folder)
