"""A private MySQL server, from conda-forge."""

import secrets
import signal
import subprocess

import pymysql
from pymysql.constants import CLIENT

from shared.servers.daemons import LOOPBACK, Daemon, free_port, is_listening, is_root
from shared.servers.programs import installed

MYSQL = "mysql-server 9.*"
_SMALL = ["--innodb-buffer-pool-size=32M", "--innodb-redo-log-capacity=16M", "--performance-schema=off"]
_UNSYNCED = ["--innodb-flush-log-at-trx-commit=2", "--innodb-flush-method=nosync", "--innodb-doublewrite=off"]


class MySqlServer:
    def __init__(self, folder):
        self.port, self.password, self.daemon = free_port(), secrets.token_hex(8), Daemon("mysql", folder)
        self._command = [
            *(installed(MYSQL) / "bin/mysqld", "--no-defaults", f"--datadir={folder}/data", "--skip-log-bin"),
            *(*_SMALL, *_UNSYNCED, *(["--user=root"] if is_root() else [])),
        ]
        self._first_words = folder / "init.sql"
        self._first_words.write_text(f"alter user root@localhost identified by '{self.password}';\n")
        subprocess.run([*self._command, "--initialize-insecure"], check=True, capture_output=True, env={})

    def start(self):
        listening = [f"--bind-address={LOOPBACK}", f"--port={self.port}", "--socket=", "--mysqlx=off"]
        self.daemon.start([*self._command, *listening, f"--init-file={self._first_words}"], {})
        self.daemon.wait_until(lambda: is_listening(self.port))

    def kill(self):
        self.daemon.stop(signal.SIGKILL)

    def database(self, script):
        name = f"d{secrets.token_hex(4)}"
        MySqlDatabase(self, "mysql").execute(f"create database {name}; use {name}; {script}")
        return MySqlDatabase(self, name)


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
            init_command="set cte_max_recursion_depth = 10000000",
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
