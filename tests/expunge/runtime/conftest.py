import os
import secrets
import socket
from contextlib import ExitStack, closing

import pytest
import sqlalchemy as sa

from expunge.errors import ExpungeError, Reason
from expunge.runtime.config import DIRECTORY, Directory, PartyConfig
from expunge.runtime.keys.authority import Authority
from expunge.runtime.keys.identity import Caller, Credential
from expunge.runtime.party import Party
from expunge.runtime.party_folder import create_identity
from expunge.runtime.peers import Peers
from expunge.runtime.server import Server
from expunge.runtime.storage.databases import parse_url
from expunge.runtime.storage.store import Store
from expunge.vocabulary import Role
from expunge_controller import tables as controller_tables
from expunge_processor import tables
from expunge_processor.service import Processor


@pytest.fixture
def postgres():
    """The URL of a new, empty database."""
    if not (server := os.environ.get("EXPUNGE_TEST_POSTGRES")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("EXPUNGE_TEST_POSTGRES names no server")
    url, name = parse_url(server), f"expunge_{secrets.token_hex(6)}"
    with sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool).connect() as admin:
        admin.exec_driver_sql(f"CREATE DATABASE {name}")
        yield url.set(database=name).render_as_string(hide_password=False)
        admin.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request):
    return request.getfixturevalue("postgres") if request.param == "postgresql" else None


@pytest.fixture
def store(tmp_path, url):
    with closing(Store(tmp_path, controller_tables.metadata, url)) as opened:
        yield opened


class Echo(Processor):
    """A round comes back as it went. To release a model is to be refused for the reason of that name."""

    def Exchange(self, request, caller):
        return request

    def Release(self, request, caller):
        raise ExpungeError(Reason[request.model], f"refused for {caller.name}")


class Network:
    """The folders of three parties. Only the processor, which is an `Echo`, is ever served."""

    def __init__(self, folder, stack):
        self.folder, self.authority, self._stack = folder, Authority.create(), stack
        self.address = f"127.0.0.1:{self.free_port()}"
        roles = (Role.CONTROLLER, Role.AUDITOR, Role.PROCESSOR)
        addresses = (f"127.0.0.1:{self.free_port()}", f"127.0.0.1:{self.free_port()}", self.address)
        self.directory = Directory(
            parties=[
                create_identity(folder / role, Caller(role, role), address, self.authority)
                for role, address in zip(roles, addresses, strict=True)
            ]
        )
        self.home = folder / Role.PROCESSOR
        (self.home / DIRECTORY).write_text(self.directory.toml())

    def free_port(self):
        reservation = self._stack.enter_context(socket.socket())
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        return reservation.getsockname()[1]

    def open(self, **settings):
        config = PartyConfig(**{"name": "processor", "listen": self.address} | settings)
        return self._stack.enter_context(closing(Party(self.home, config, tables.metadata)))

    def serve(self, **settings):
        party = self.open(**settings)
        server = Server(party, Echo(party))
        server.start()
        self._stack.callback(server.stop)
        return server

    def credential(self, role, authority=None):
        folder = self.folder / secrets.token_hex(4)
        (authority or self.authority).issue(Caller(role, f"some {role}"), folder)
        return Credential.load(folder)

    def peers(self, credential, directory=None):
        return self._stack.enter_context(closing(Peers(directory or self.directory, credential)))

    def called_by(self, role):
        return self.peers(self.credential(role)).processor("processor")


@pytest.fixture
def network(tmp_path):
    with ExitStack() as stack:
        yield Network(tmp_path, stack)
