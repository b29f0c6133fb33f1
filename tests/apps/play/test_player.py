import json
import socket
import time
from http.client import HTTPConnection

import numpy as np
import pytest

import worldclone
from worldclone import InputError
from worldclone.apps.play.game import Game
from worldclone.apps.play.server import Server

JSON = {"Content-Type": "application/json"}


def ask(server, method, path, body=None, headers=JSON):
    connection = HTTPConnection(*server.server_address)
    connection.request(method, path, body, headers)
    response = connection.getresponse()
    answer = response.status, response.read()
    connection.close()
    return answer


def test_only_the_players_own_page_is_answered(serve, room):
    server = serve(Game({"room": room}))
    assert server.server_address[0] == "127.0.0.1"
    step = '{"binding": 0}'
    for status, request in (
        (403, ("GET", "/", None, {"Host": "other.example"})),
        (403, ("POST", "/step", step, JSON | {"Host": "localhost.other.example"})),
        (403, ("POST", "/step", step, JSON | {"Origin": "http://other.example"})),
        (403, ("POST", "/step", step, JSON | {"Origin": "http://127.0.0.1:1"})),
        (415, ("POST", "/step", step, {"Content-Type": "text/plain"})),
        (413, ("POST", "/step", step + " " * 2000)),
        (200, ("GET", "/?x=1")),
        (409, ("POST", "/step", step, JSON | {"Game-Id": "earlier"})),
        (404, ("GET", "/step")),
        (404, ("GET", "/server.py")),
        (400, ("POST", "/step", '{"binding": 3}')),
        (400, ("POST", "/step", "[0]")),
        (400, ("POST", "/step", "{")),
        (400, ("POST", "/route", '{"x": 0, "y": 0}')),
    ):
        assert ask(server, *request)[0] == status, request
    own = JSON | {"Origin": server.url.rstrip("/")}
    assert json.loads(ask(server, "POST", "/step", step, own)[1])["step"] == 1
    with pytest.raises(InputError, match="cannot be opened"):
        Server(server.game, server.server_port)


def test_without_a_world_all_clones_start_where_the_first_does(room, toy):
    game = Game({"first": room, "second": toy.clone()})
    for moment in (game.restart(), game.step(0), game.step(1)):
        assert moment["frames"][0] == moment["frames"][1]


@pytest.mark.parametrize(
    "change", [{"name": "mesh:b", "digest": "2"}, {"physics": True}, {"inertia": 0.8}, {"scale": 2}]
)
def test_clones_of_different_worlds_are_refused(room, toy, change):
    source = {"name": "mesh:a", "digest": "1", "physics": False, "inertia": 0.6, "scale": 1}
    clones = {"imported": room, "a": toy.clone(source=source)}
    Game(clones | {"moved": toy.clone(source=source | {"name": "mesh:b"})})
    with pytest.raises(InputError, match=f"different worlds.*{next(iter(change))}"):
        Game(clones | {"b": toy.clone(source=source | change)})


def test_a_tab_that_leaves_during_an_answer_prints_nothing(serve, room, capsys):
    server = serve(Game({"room": room}))
    server.game.gif = lambda: bytes(1 << 24)
    with socket.create_connection(server.server_address) as tab:
        head = "POST /gif HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        tab.sendall(f"{head}Content-Length: 2\r\n\r\n{{}}".encode())
        assert tab.recv(12) == b"HTTP/1.1 200"
    time.sleep(0.2)
    assert ask(server, "POST", "/walk", "{}")[0] == 200
    assert not capsys.readouterr().err


def test_a_route_into_a_wall_stops_clear_of_it_and_another_move_cancels_it(survey):
    game, chart = Game({"survey": survey}), survey.dynamics.chart()
    corner = np.array(chart.origin)
    assert "out of reach" in game.route(*corner)["remark"]
    while game.follow():
        pass
    position = np.array(game.walk()["moment"]["pose"][:2])
    walls = (np.argwhere(~chart.free)[:, ::-1] + 0.5) * chart.cell + chart.origin
    assert np.linalg.norm(walls - position, axis=1).min() > 0.3
    game.route(*-corner)
    assert game.follow()
    game.step(0)
    assert game.follow() is None


def test_play_says_why_the_source_is_missing(steered, monkeypatch, capsys):
    def run(server):
        assert server.game.step(0)["errors"] == []
        server.server_close()

    monkeypatch.setattr(Server, "run", run)
    worldclone.play(steered, browser=False)
    said = capsys.readouterr().err
    assert "names no world" in said
    assert "http://127.0.0.1:" in said
