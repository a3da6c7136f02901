"""A PostgreSQL server of our own, on loopback."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

PASSWORD = "s3cret-horse"


class Postgres:
    def __init__(self):
        initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        self._programs, self._numbers = Path(initdb).resolve().parent, itertools.count()
        self._user = "nobody" if os.geteuid() == 0 else None
        self.folder = Path(tempfile.mkdtemp(prefix="tuner-postgres-"))
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def __enter__(self):
        (self.folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self.folder, self._user)
        self._run(
            "initdb",
            "-D",
            "data",
            "-U",
            "tuner",
            "-A",
            "scram-sha-256",
            "--pwfile=password",
            "-E",
            "UTF8",
            "-N",
        )
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k {self.folder}"
        self._run("pg_ctl", "-D", "data", "-l", "log", "-o", options, "start")

    def stop(self):
        """As in a crash: it recovers from its log."""
        self._run("pg_ctl", "-D", "data", "-m", "immediate", "stop")

    def new_database(self):
        name = f"tuning{next(self._numbers)}"
        self._run("createdb", "-h", "127.0.0.1", "-p", str(self.port), "-U", "tuner", name)
        return f"postgresql://tuner:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def _run(self, program, *arguments):
        subprocess.run(
            [self._programs / program, *arguments],
            cwd=self.folder,
            user=self._user,
            env={"PGPASSWORD": PASSWORD},
            stdout=subprocess.DEVNULL,
            check=True,
        )
