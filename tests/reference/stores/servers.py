"""Temporary servers on loopback, from the programs on PATH.

with Postgres() as server:    # or Mongo(); raises `ServerNotInstalledError` if it is not installed
    url = server.new_url()    # an empty database
"""

import importlib.util
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

HOST = "127.0.0.1"


class ServerNotInstalledError(Exception):
    pass


def find_free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


class Server:
    user = None

    def __init__(self):
        if not all(map(shutil.which, self.programs)) or not importlib.util.find_spec(self.driver):
            raise ServerNotInstalledError(
                f"needs {self.programs[0]} and {self.driver}: install the extra [{self.extra}], "
                'then run PATH="$(.ci/servers):$PATH" pytest -m servers'
            )
        self.port = find_free_port()
        self.process = None
        self._database_numbers = itertools.count()

    def __enter__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="threadstore-server-"))
        try:
            self._initialize_data()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.kill()
        shutil.rmtree(self.directory)

    def start(self, max_file_bytes=None):
        log_path = self.directory / "log"
        limit_command = ["prlimit", f"--fsize={max_file_bytes}"] if max_file_bytes else []
        with log_path.open("ab") as output:
            self.process = subprocess.Popen(
                [*limit_command, *self._get_command()],
                stdout=output,
                stderr=output,
                cwd=self.directory,
                user=self.user,
            )
        deadline = time.monotonic() + 120  # generous, as a restart after `kill` replays the server's log
        while not self._is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{self.programs[0]} did not start:\n{log_path.read_text()[-2000:]}")
            time.sleep(0.05)

    def kill(self):
        """Kill the server without a clean shutdown. `start` restarts it on the same port and data."""
        if self.process:
            self.process.send_signal(self.crash_signal)
            self.process.wait()

    def _initialize_data(self):
        pass


class Postgres(Server):
    programs, driver, extra = ("postgres", "initdb"), "psycopg", "postgres"
    crash_signal = signal.SIGQUIT  # SIGKILL would leave its backends running
    user = "nobody" if os.geteuid() == 0 else None
    log_segment_bytes = 16 * 2**20
    password = "Tr0ub4dor"

    def get_url(self, database):
        return f"postgresql://postgres:{self.password}@{HOST}:{self.port}/{database}"

    def new_url(self, options=""):
        name = f"db{next(self._database_numbers)}"
        with self.connect(self.get_url("postgres")) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self.get_url(name)

    @staticmethod
    def connect(url):
        import psycopg

        return psycopg.connect(url, autocommit=True)

    def _initialize_data(self):
        (self.directory / "password").write_text(self.password)
        if self.user:
            for path in (self.directory, self.directory / "password"):
                shutil.chown(path, self.user)
        options = "-D data -U postgres -A scram-sha-256 --pwfile password -E UTF8 --locale C --no-sync"
        subprocess.run(
            ["initdb", *options.split()],
            cwd=self.directory,
            user=self.user,
            check=True,
            stdout=subprocess.DEVNULL,
        )

    def _get_command(self):
        return ["postgres", "-D", "data", "-h", HOST, "-p", str(self.port), "-k", "", "--wal_level=logical"]

    def _is_ready(self):
        import psycopg

        try:
            self.connect(self.get_url("postgres")).close()
        except psycopg.OperationalError:
            return False
        return True


class Mongo(Server):
    programs, driver, extra = ("mongod",), "pymongo", "mongodb"
    crash_signal = signal.SIGKILL
    log_segment_bytes = 100 * 2**20

    def __init__(self, *, replica_set=True, initiate=True):
        super().__init__()
        self._replica_set, self._initiate = replica_set, replica_set and initiate

    def get_url(self, database):
        return f"mongodb://{HOST}:{self.port}/{database}"

    def new_url(self):
        return self.get_url(f"db{next(self._database_numbers)}")

    @staticmethod
    def connect(url):
        import pymongo

        return pymongo.MongoClient(url, directConnection=True, serverSelectionTimeoutMS=2000)

    def _get_command(self):
        options = f"--bind_ip {HOST} --port {self.port} --nounixsocket --dbpath . --wiredTigerCacheSizeGB 1"
        replication = "--replSet rs0 --oplogSize 256" if self._replica_set else ""
        return ["mongod", *f"{options} {replication} --setParameter enableTestCommands=1".split()]

    def _is_ready(self):
        import pymongo

        try:
            with self.connect(self.get_url("")) as client:
                hello = client.admin.command("hello")
                if self._initiate and "setName" not in hello:
                    members = [{"_id": 0, "host": f"{HOST}:{self.port}"}]
                    client.admin.command("replSetInitiate", {"_id": "rs0", "members": members})
                return hello["isWritablePrimary"] or not self._initiate
        except pymongo.errors.PyMongoError:
            return False
