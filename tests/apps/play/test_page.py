"""The page, in headless Chromium."""

import re
import shutil
from threading import Event

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from worldclone.apps.play.game import Game
from worldclone.apps.play.keys import bind
from worldclone.apps.real import source_world
from worldclone.worlds.moves import MOVES

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
expect.set_options(timeout=30_000)

MARKUP = "<img src=x onerror=alert(1)>"
PIXELS = "canvas => [...canvas.getContext('2d').getImageData(0, 0, 32, 32).data]"
HIDDEN_OR_CUT = """() => [...document.querySelectorAll("canvas, #map, button, .view b, #pad small")]
  .filter((element) => {
    const box = element.getBoundingClientRect();
    const small = element.matches("canvas, #map") && Math.min(box.width, box.height) < 70;
    const outside = box.bottom > innerHeight || box.right > innerWidth;
    return small || outside || element.scrollWidth > element.clientWidth + 1;
  }).map((element) => element.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser):
    context, problems = browser.new_context(), []
    context.on("weberror", lambda error: problems.append(error.error))

    def visit(server):
        page = context.new_page()
        page.goto(server.url)
        page.wait_for_selector("#pad button")
        return page

    yield visit
    context.close()
    assert not problems


def click_nearby(page, game):
    """Somewhere that training walked, a few steps away."""
    here, paths = game.walk()["moment"]["pose"][:2], game.clones[0].dynamics.chart().paths
    target = paths[np.nanargmin(abs(np.linalg.norm(paths - here, axis=1) - 3))].tolist()
    place = "(g, [x, y]) => new DOMPoint(x, y).matrixTransform(g.getScreenCTM()).toJSON()"
    point = page.locator("#ground").evaluate(place, target)
    page.mouse.click(point["x"], point["y"])
    return target


def test_a_walk_beside_the_source(serve, visit, survey, diffusion, tmp_path):
    world, problems, requests = source_world(survey), [], []
    server = serve(Game({"survey": survey, MARKUP: diffusion}, world))
    page = visit(server)
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    page.reload()
    step = page.locator("#step")
    names = ["source", "survey", MARKUP]
    expect(page.locator(".view b")).to_have_text(names)
    expect(page.locator(".view mark").nth(1)).to_have_text(survey.info.notes["grade"])
    assert page.locator("img").count() == 0

    heading = world.pose.heading
    for key in ("ArrowLeft", "a", "ArrowLeft", "d"):
        page.keyboard.press(key)
    page.get_by_title("left", exact=True).click()
    expect(step).to_have_text("5")
    assert np.degrees(world.pose.heading - heading) % 360 == pytest.approx(3 * 20)
    shown = np.reshape(page.locator("canvas").first.evaluate(PIXELS), (32, 32, 4))
    np.testing.assert_array_equal(shown[..., :3], world.observe())
    assert len(page.locator("#plot polyline").first.get_attribute("points").split()) == 6

    page.keyboard.down("ArrowLeft")  # the click takes over from a held key
    target = click_nearby(page, server.game)
    expect(page.locator("#target")).to_have_attribute("visibility", "hidden", timeout=30_000)
    page.keyboard.up("ArrowLeft")
    with page.expect_download() as download:
        page.get_by_text("Save GIF").click()
    moment = server.game.walk()["moment"]
    assert np.linalg.norm(np.subtract(moment["pose"][:2], target)) < 1
    assert Image.open(download.value.path()).n_frames == moment["step"] + 1

    page.screenshot(path=tmp_path / "player.png")
    box = page.locator("canvas").first.bounding_box()
    side = min(box["width"], box["height"])
    middle = box["x"] + box["width"] / 2 + side / 64, box["y"] + box["height"] - side * 31 / 64
    seen = Image.open(tmp_path / "player.png").getpixel(tuple(map(int, middle)))
    np.testing.assert_allclose(seen[:3], world.observe()[16, 16], atol=2)

    page.keyboard.press("r")
    expect(step).to_have_text("0")
    page.keyboard.down("ArrowRight")
    expect(step).not_to_have_text(re.compile("^[012]$"))
    assert not problems
    assert all(url.startswith((server.url, "blob:")) for url in requests)

    for width, height in ((390, 720), (844, 390)):
        page.set_viewport_size({"width": width, "height": height})
        page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        assert page.evaluate(HIDDEN_OR_CUT) == []


def test_every_tab_shows_the_true_walk(serve, visit, survey):
    server = serve(Game({"survey": survey}, source_world(survey)))
    first, second = visit(server), visit(server)

    def check(steps):
        trail = [*server.game.walk()["past"]["trail"], server.game.walk()["moment"]["pose"][:2]]
        assert len(trail) == steps + 1
        for page in (first, second):
            expect(page.locator("#step")).to_have_text(str(steps))
            drawn = page.locator("#trail").get_attribute("points").replace(",", " ").split()
            np.testing.assert_allclose(np.reshape(np.float32(drawn), (-1, 2)), trail)
            assert len(page.locator("#plot polyline").get_attribute("points").split()) == steps + 1

    for key in "wwa":
        first.keyboard.press(key)
    expect(first.locator("#step")).to_have_text("3")
    second.keyboard.press("w")
    expect(second.locator("#step")).to_have_text("4")
    second.reload()
    check(4)
    second.evaluate("dispatchEvent(new KeyboardEvent('keydown', {key: 'к', code: 'KeyR'}))")
    expect(second.locator("#step")).to_have_text("0")
    first.keyboard.press("w")
    expect(first.locator("#step")).to_have_text("1")
    check(1)


def test_a_paused_server_is_named_and_another_game_starts_the_page_anew(serve, visit, room):
    server, resumed = serve(Game({"first": room})), Event()
    page, answer = visit(server), server.call
    server.call = lambda *request: resumed.wait() and answer(*request)
    expect(page.locator("#status")).to_contain_text("stopped or paused")
    assert page.locator("button:enabled").count() == 0
    server.game = Game({"second": room})
    resumed.set()
    expect(page.locator(".view b")).to_have_text(["second"])
    assert page.locator("button:disabled").count() == 0


def test_backward_and_sideways_keys_and_space(serve, visit, room, monkeypatch):
    names = {3: "strafe-right", 5: "backward", 8: "strafe-left", 9: "noop"}
    motions = [
        {"ahead": MOVES[name].ahead, "left": MOVES[name].aside, "turn_degrees": 0.0}
        for name in names.values()
    ]
    game = Game({"room": room})
    update = {"actions": list(names), "notes": {"grwm": {"motions": motions}}}
    game.bindings, taken, step = bind(room.info.model_copy(update=update)), [], room.step
    monkeypatch.setattr(room, "step", lambda state, a: taken.extend(a) or step(state, [3]))
    monkeypatch.setattr(room, "run", lambda state, a, run=room.run: run(state, np.full_like(a, 3)))
    page = visit(serve(game))
    for key in ("s", "ArrowDown", "q", "e", "Space"):
        page.keyboard.press(key)
    expect(page.locator("#step")).to_have_text("5")
    assert taken == [5, 5, 8, 3, 9]
    page.locator("#restart").focus()
    page.keyboard.press("Space")
    expect(page.locator("#step")).to_have_text("0")


def test_keys_give_continuous_actions(serve, visit, steered, monkeypatch):
    page, taken, step = visit(serve(Game({"steered": steered}))), [], steered.step
    monkeypatch.setattr(steered, "step", lambda state, a: taken.extend(a) or step(state, a))
    for key in ("w", "a", "d", "Space"):
        page.keyboard.press(key)
    expect(page.locator("#step")).to_have_text("4")
    assert taken == [[0, 2], [-0.5, 0], [0.5, 0], [0, 0]]
