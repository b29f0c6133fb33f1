from threading import Thread

import pytest

from worldclone.apps.play.server import Server


@pytest.fixture
def serve():
    servers = []

    def serve(game, port=0):
        servers.append(Server(game, port))
        Thread(target=servers[-1].run, daemon=True).start()
        return servers[-1]

    yield serve
    for server in servers:
        server.stop()
