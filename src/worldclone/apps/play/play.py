"""`worldclone play`."""

import webbrowser
from contextlib import ExitStack, closing
from threading import Thread

from worldclone import progress
from worldclone.apps.play.game import Game
from worldclone.apps.play.server import Server
from worldclone.apps.real import source_world
from worldclone.data.errors import InputError
from worldclone.evaluation.lineup import Clones, line_up


def play(
    clones: Clones,
    *,
    port: int = 0,
    world: bool = True,
    trust: bool = False,
    browser: bool = True,
    seed: int = 0,
) -> None:
    """Serve the player on this machine until Ctrl-C. A `port` of 0 takes any free one.

    With `world`, the first clone's source runs beside the clones, if it can be started.
    """
    named, real = line_up(clones), None
    with ExitStack() as stack:
        if world:
            try:
                real = stack.enter_context(closing(source_world(next(iter(named.values())), trust)))
            except InputError as error:
                progress.say(f"Playing without the source: {error.cause}. {error.fix}")
        server = Server(Game(named, real, seed), port)
        progress.say(f"Playing at {server.url} (Ctrl-C stops)")
        if browser:
            # A browser in the terminal does not return until it is closed.
            Thread(target=webbrowser.open, args=(server.url,), daemon=True).start()
        server.run()
