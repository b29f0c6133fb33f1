"""Two processes, told what `torchrun` would tell two nodes of one process each."""

import os
import signal
import socket

import accelerate  # noqa: F401  (so that each fork need not)
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

import worldclone
from worldclone import InputError
from worldclone.training.data.dataset import TrainingSet
from worldclone.training.data.sampler import Batch, Clips
from worldclone.training.engine import loop
from worldclone.training.engine.distributed import distributed_context
from worldclone.training.latent import autoencoder as latent
from worldclone.training.latent import dynamics
from worldclone.training.settings import load_settings

CPU = torch.device("cpu")


@pytest.fixture
def both(fork):
    """Runs `work(rank)` on two nodes, and returns their exit statuses."""

    def both(work):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]

        def node(rank):
            place = {"RANK": rank, "WORLD_SIZE": 2, "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1}
            place |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "OMP_NUM_THREADS": 1}
            os.environ.update({name: str(value) for name, value in place.items()})
            work(rank)
            torch.distributed.destroy_process_group()

        return [process.status() for process in [fork(node, 0), fork(node, 1)]]

    return both


def test_two_processes_find_the_gradient_of_one(both, fork, toy, tmp_path, monkeypatch):
    """The same global batch, some of its clips short, and no noise."""
    once = {"schedule": {"steps": 1, "max_gradient_norm": 1e9}}
    grwm = {"decoded": 8, "slowness": 3, "uniformity": 30}
    settings = load_settings("tiny", {"autoencoder": once, "direct": once, "grwm": grwm})
    dataset, draw, fit = TrainingSet(toy.recording([9, 2, 3, 1, 7]), (4, 4)), Clips.draw, loop.fit

    def gradients(name):
        ranks, found = distributed_context(), {}

        def own_part(self, clips, length):
            whole = draw(same(self), ranks.size * clips, length)
            assert len(set(whole.valid.view(2, -1).sum(1).tolist())) == 2
            return Batch(*(part.chunk(ranks.size)[ranks.rank] for part in whole))

        def same(clips):
            with monkeypatch.context() as patch:
                patch.delenv("LOCAL_RANK", raising=False)
                torch.manual_seed(1)
                return Clips(clips._read, lengths, CPU)

        def watched(stage, model, *arguments, **options):
            for weight in model.parameters():  # many start at zero, which hides other gradients
                nn.init.normal_(weight, std=0.2)
            fit(stage, model, *arguments, **options)
            found.update({f"{stage}.{key}": p.grad for key, p in model.named_parameters()})

        monkeypatch.setattr(Clips, "draw", own_part)
        monkeypatch.setattr(torch, "randn_like", torch.zeros_like)
        monkeypatch.setattr(latent, "_spread_frames", every_frame)
        for module in (latent, dynamics):
            monkeypatch.setattr(module, "fit", watched)
        torch.manual_seed(0)
        lengths = [len(actions) + 1 for actions in dataset.actions]
        latent.train_grwm(dataset, settings.autoencoder, settings.grwm, CPU)
        walks = [(episode.frames[:, 0, 0] / 99, episode.actions) for episode in dataset]
        torch.manual_seed(0)
        dynamics.train_direct(walks, 3, settings.backbone, settings.direct, CPU)
        save_file({key: value.contiguous() for key, value in found.items()}, tmp_path / name)

    def every_frame(batch, count):
        return torch.arange(len(batch.valid))[:, None], torch.arange(count)[None]

    assert fork(gradients, "alone").status() == 0
    assert both(lambda rank: gradients(str(rank))) == [0, 0]
    alone, first, second = (load_file(tmp_path / name) for name in ("alone", "0", "1"))
    assert alone["autoencoder.projection.weight"].abs().max() > 0.01
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, alone, rtol=1e-3, atol=2e-5)


def test_processes_draw_apart_and_agree_on_weights_and_later_draws(both):
    def work(rank):
        torch.manual_seed(0)
        ranks, drawn = distributed_context(), []
        model = nn.ParameterList([torch.full((1,), 1.0 + rank) for _ in range(3)])

        def loss_at(step):
            drawn.append(torch.rand(1).item())
            return model[0].sum() + (4 * model[1].sum() if rank else 0)

        schedule = loop.Schedule(steps=1, learning_rate=1, weight_decay=1, max_gradient_norm=9)
        loop.fit("fit", model, loss_at, schedule)
        assert [p.grad and p.grad.item() for p in model] == [1, 2, None]
        assert model[2].item() == 1
        assert len(set(ranks.exchange(drawn[0]))) == 2
        assert len(set(ranks.exchange(torch.rand(1).item()))) == 1
        with pytest.raises(InputError, match="different networks"):
            loop.fit("fit", nn.Linear(1, 1 + rank), loss_at, schedule)

    assert both(work) == [0, 0]


def test_two_nodes_train_stop_and_go_on_with_no_shared_folder(both, toy, tmp_path):
    data = toy.recording([20, 3, 9] * 4)
    config = {stage: {"schedule": {"steps": 8}} for stage in ("autoencoder", "diffusion")}
    options = {"method": "grwm", "dynamics": "df", "preset": "tiny", "config": config}

    def work(rank):
        def train(name, **more):
            return worldclone.train(
                data, tmp_path / f"{name}-{rank}", check=False, **options | more
            )

        def stop_the_second_node(self, *arguments):
            draws.append(self)
            if rank and len(draws) in (3, 12):
                os.kill(os.getpid(), signal.SIGINT)
            return draw(self, *arguments)

        train("unbroken").save(tmp_path / f"own-{rank}")
        draw, Clips.draw, draws = Clips.draw, stop_the_second_node, []
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                train("broken")
        with pytest.raises(InputError, match="seed was 0 and is now 1"):
            train("broken", seed=1)
        with pytest.raises(InputError, match=r"process 1: it differs .* seed was 0"):
            train("broken", seed=rank)
        assert train("broken").info == train("broken").info
        assert len(draws) == 16

    assert both(work) == [0, 0]
    files = ["unbroken-0/clone.safetensors", "broken-0/clone.safetensors", "own-0", "own-1"]
    assert len({(tmp_path / file).read_bytes() for file in files}) == 1
    assert not list(tmp_path.glob("*broken-1"))


def test_two_nodes_come_to_the_same_survey(both, small_maze, brief_survey, tmp_path):
    def work(rank):
        worldclone.train(small_maze, tmp_path / "run", **brief_survey).save(tmp_path / str(rank))

    assert both(work) == [0, 0]
    assert (tmp_path / "0").read_bytes() == (tmp_path / "1").read_bytes()
