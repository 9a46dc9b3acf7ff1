"""Private servers: MySQL from conda-forge, and MariaDB from this machine's programs, as conda-forge has none."""

import secrets
import shutil
import signal
import subprocess

import pymysql
from pymysql.constants import CLIENT

from shared.servers.daemons import LOOPBACK, Daemon, free_port, is_listening, is_root
from shared.servers.programs import installed

MYSQL = "mysql-server 9.*"
_LIGHT = [
    *("--innodb-buffer-pool-size=32M", "--performance-schema=off", "--skip-log-bin"),
    *("--innodb-flush-log-at-trx-commit=2", "--innodb-flush-method=nosync", "--innodb-doublewrite=off"),
    *(["--user=root"] if is_root() else []),
]
MARIADB = shutil.which("mariadbd") or shutil.which("mariadbd", path="/usr/sbin")


class MySqlServer:
    SESSION = "set cte_max_recursion_depth = 10000000"

    def __init__(self, folder):
        self.port, self.password, self.daemon = free_port(), secrets.token_hex(8), Daemon("mysql", folder)
        self._first_words = folder / "init.sql"
        self._first_words.write_text(f"alter user root@localhost identified by '{self.password}';\n")
        self._command = self._initialise(["--no-defaults", f"--datadir={folder}/data", *_LIGHT], folder)

    def _initialise(self, options, _folder):
        """Gives the command that starts it."""
        command = [installed(MYSQL) / "bin/mysqld", *options, "--innodb-redo-log-capacity=16M"]
        subprocess.run([*command, "--initialize-insecure"], check=True, capture_output=True, env={})
        return [*command, "--socket=", "--mysqlx=off"]

    def start(self):
        listening = [f"--bind-address={LOOPBACK}", f"--port={self.port}"]
        self.daemon.start([*self._command, *listening, f"--init-file={self._first_words}"], {})
        self.daemon.wait_until(lambda: is_listening(self.port))

    def kill(self):
        self.daemon.stop(signal.SIGKILL)

    def database(self, script):
        name = f"d{secrets.token_hex(4)}"
        MySqlDatabase(self, "mysql").execute(f"create database {name}; use {name}; {script}")
        return MySqlDatabase(self, name)


class MariaDbServer(MySqlServer):
    SESSION = "set max_recursive_iterations = 10000000"

    def _initialise(self, options, folder):
        options = [*options, "--innodb-log-file-size=16M", "--character-set-server=utf8mb4", "--skip-name-resolve"]
        install = ["mariadb-install-db", *options, "--auth-root-authentication-method=normal", "--skip-test-db"]
        subprocess.run(install, check=True, capture_output=True)
        self._first_words.write_text(f"alter user root@'{LOOPBACK}' identified by '{self.password}';\n")
        return [MARIADB, *options, f"--socket={folder}/socket"]


class MySqlDatabase:
    def __init__(self, server, name):
        self.server, self.name = server, name
        self.url = f"mysql://root:{server.password}@{LOOPBACK}:{server.port}/{name}"

    def connect(self):
        return pymysql.connect(
            host=LOOPBACK,
            port=self.server.port,
            user="root",
            password=self.server.password,
            database=self.name,
            autocommit=True,
            sql_mode="ALLOW_INVALID_DATES",
            init_command=self.server.SESSION,
            client_flag=CLIENT.MULTI_STATEMENTS,
        )

    def execute(self, script):
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute(script)
            while cursor.nextset():
                pass

    def rows(self, query):
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute(query)
            return list(cursor.fetchall())
