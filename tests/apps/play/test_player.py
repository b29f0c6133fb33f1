import json
import re
import shutil
from http.client import HTTPConnection
from threading import Thread

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import worldclone
from worldclone import InputError
from worldclone.apps.play.game import Game
from worldclone.apps.play.server import Server
from worldclone.apps.real import real_world

MARKUP = "<img src=x onerror=alert(1)>"
PIXELS = "canvas => [...canvas.getContext('2d').getImageData(0, 0, 32, 32).data]"
JSON = {"Content-Type": "application/json"}


@pytest.fixture
def serve():
    servers = []

    def serve(game):
        servers.append(Server(game))
        Thread(target=servers[-1].run, daemon=True).start()
        return servers[-1]

    yield serve
    for server in servers:
        server.stop()


def ask(server, method, path, body=None, headers=JSON):
    connection = HTTPConnection(*server.server_address)
    connection.request(method, path, body, headers)
    response = connection.getresponse()
    answer = response.status, response.read()
    connection.close()
    return answer


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_walk_in_the_browser(serve, survey, diffusion, tmp_path):
    world, problems, requests = real_world(survey), [], []
    server = serve(Game({"survey": survey, MARKUP: diffusion}, world))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(server.url)
        step = page.locator("#step")
        names = ["real world", "clone: survey", f"clone: {MARKUP}"]
        expect(page.locator(".view b")).to_have_text(names)
        assert page.locator("img").count() == 0

        heading = world.pose.heading
        for key in ("ArrowLeft", "a", "ArrowLeft", "d"):
            page.keyboard.press(key)
        page.get_by_title("left").click()
        expect(step).to_have_text("5")
        assert np.degrees(world.pose.heading - heading) % 360 == pytest.approx(3 * 20)
        shown = np.reshape(page.locator("canvas").first.evaluate(PIXELS), (32, 32, 4))
        np.testing.assert_array_equal(shown[..., :3], world.observe())
        assert len(page.locator("#plot polyline").first.get_attribute("points").split()) == 6

        # Somewhere that training walked, a few steps away.
        here, paths = (
            np.array(server.game.describe()["moment"]["pose"]),
            survey.dynamics.chart().paths,
        )
        target = paths[np.nanargmin(abs(np.linalg.norm(paths - here[:2], axis=1) - 3))].tolist()
        place = "(g, [x, y]) => new DOMPoint(x, y).matrixTransform(g.getScreenCTM()).toJSON()"
        point = page.locator("#ground").evaluate(place, target)
        page.mouse.click(point["x"], point["y"])
        expect(page.locator("#target")).to_have_attribute("visibility", "hidden", timeout=30_000)
        with page.expect_download() as download:
            page.get_by_text("Save GIF").click()
        moment = server.game.describe()["moment"]
        assert np.linalg.norm(np.subtract(moment["pose"][:2], target)) < 1
        assert Image.open(download.value.path()).n_frames == moment["step"] + 1

        page.screenshot(path=tmp_path / "player.png")
        box = page.locator("canvas").first.bounding_box()
        middle = [
            box[start] + box[side] * 16.5 / 32 for start, side in (("x", "width"), ("y", "height"))
        ]
        seen = Image.open(tmp_path / "player.png").getpixel(tuple(map(int, middle)))
        np.testing.assert_allclose(seen[:3], world.observe()[16, 16], atol=2)

        page.keyboard.press("r")
        expect(step).to_have_text("0")
        page.keyboard.down("ArrowRight")
        expect(step).not_to_have_text(re.compile("^[012]$"))
    assert not problems
    assert all(url.startswith((server.url, "blob:")) for url in requests)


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


def test_clones_of_different_worlds_are_refused(toy):
    clones = {name: toy.clone(source={"name": name}) for name in ("maze3", "maze9")}
    with pytest.raises(InputError, match="different worlds"):
        Game(clones)


def test_play_says_why_the_real_world_is_missing(steered, monkeypatch, capsys):
    def run(server):
        assert server.game.step(0)["errors"] == []
        server.server_close()

    monkeypatch.setattr(Server, "run", run)
    worldclone.play(steered, browser=False)
    said = capsys.readouterr().err
    assert "names no world" in said
    assert "http://127.0.0.1:" in said
