"""What can be checked of the GPU path without one: on a simulated device, and simulated graphs."""

from contextlib import contextmanager, nullcontext

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import (
    _DummyBackendModule,
    _setup_privateuseone_for_python_backend,
)

import worldclone
from worldclone.models import graphs
from worldclone.training.data.dataset import TrainingSet
from worldclone.training.engine import acceleration

aten = torch.ops.aten
DEVICE = "remote"
SHORT = {stage: {"schedule": {"steps": 2}} for stage in ("autoencoder", "diffusion", "direct")}
# On any device, these may be given indices that are on the CPU.
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class Remote(torch.Tensor):
    """A tensor on a device that computes like the CPU, but has a GPU's rules and no float64."""

    @staticmethod
    def __new__(cls, local):
        if local.dtype in (torch.float64, torch.complex128):
            raise TypeError("this device has no float64")
        layout = {"strides": local.stride(), "storage_offset": local.storage_offset()}
        remote = cls._make_wrapper_subclass(
            cls, local.shape, dtype=local.dtype, device=f"{DEVICE}:0", **layout
        )
        remote.local = local
        return remote

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments, options=None):
        options, strangers = options or {}, []

        def unwrap(value):
            if isinstance(value, list | tuple):
                return [unwrap(item) for item in value]
            if type(value) in (torch.Tensor, torch.nn.Parameter) and value.ndim:
                strangers.append(value)
            return getattr(value, "local", value)

        own, named = unwrap(arguments), {name: unwrap(value) for name, value in options.items()}
        indexing = function.overloadpacket in INDEXING and isinstance(arguments[0], Remote)
        if strangers and not indexing and function is not aten.copy_.default:
            raise RuntimeError(f"{function} was given tensors on two devices")
        target = named.pop("device", None) or torch.device(DEVICE)
        result = function(*own, **named)
        if function._schema.is_mutable and function._schema.returns:
            written = options.get("out", arguments[0])
            if written.shape != result.shape:  # a factory fills an empty tensor
                written.data = Remote(result)
            return written
        if target.type != DEVICE:
            return result
        # A view must be of the same kind as its base.
        unlike = function.is_view and torch.is_inference_mode_enabled()
        with torch.inference_mode(arguments[0].is_inference()) if unlike else nullcontext():
            if isinstance(result, torch.Tensor):
                return Remote(result)
            return tree_map_only(torch.Tensor, Remote, result)

    def tolist(self):
        return self.local.tolist()


class Module(_DummyBackendModule):
    """The device draws from the CPU's stream."""

    def get_rng_state(self, device):
        return torch.zeros(1, dtype=torch.uint8)

    def set_rng_state(self, state, device):
        pass

    def get_amp_supported_dtype(self):
        return [torch.bfloat16]


@contextmanager
def simulated_accelerator():
    """For a fork only, since PyTorch cannot forget a device."""
    _setup_privateuseone_for_python_backend(DEVICE, Module())

    def make(function, *arguments, **options):
        if any(isinstance(leaf, Remote) for leaf in tree_leaves(arguments)):
            return Remote.__torch_dispatch__(function, (), arguments, options)
        return Remote(function(*arguments, **options | {"device": "cpu"}))

    library = torch.library.Library("_", "IMPL")
    library.fallback(make, "PrivateUse1")
    torch._C._set_only_lift_cpu_tensors(True)
    torch.__future__.set_swap_module_params_on_conversion(True)
    with torch.autograd.set_multithreading_enabled(False):
        yield


def test_clones_train_on_a_strict_device_and_load_on_the_cpu(fork, small_maze, tmp_path):
    rounds = {"rounds": 2, "frames": 4, "schedule": {"steps": 2}}
    config = SHORT | {"survey": {"flat": rounds, "textured": rounds}}
    pairs = {"vae": "direct", "grwm": "vd", "survey": "motion"}
    clip = small_maze[0].frames[None, :2], small_maze[0].actions[None, :4]

    def on_the_device():
        TrainingSet.held_out = lambda self: []  # its rollouts would take most of the time
        with simulated_accelerator():
            with pytest.raises(TypeError, match="no float64"):
                torch.zeros(2, device=DEVICE).double()
            with pytest.raises(RuntimeError, match="two devices"):
                torch.zeros(2, device=DEVICE) + torch.zeros(2)
            for method, dynamics in pairs.items():
                options = {"method": method, "dynamics": dynamics, "config": config, "check": False}
                worldclone.train(small_maze, tmp_path / method, preset="tiny", size=8, **options)
                clone = worldclone.load(tmp_path / method)
                assert clone.device.type == DEVICE
                np.save(tmp_path / f"{method}.npy", clone.rollout(*clip))

    assert fork(on_the_device).status() == 0
    for method in pairs:
        here = worldclone.load(tmp_path / method).rollout(*clip)
        assert np.abs(here - np.load(tmp_path / f"{method}.npy").astype(float)).mean() < 1


def test_a_survey_with_momentum_trains_on_a_strict_device(fork, brief_tracking, tmp_path):
    data, options = brief_tracking
    frames, actions = data[0].frames[None, :4], data[0].actions[None, :6]

    def on_the_device():
        with simulated_accelerator():
            worldclone.train(data, tmp_path / "clone", size=8, **options)
            clone = worldclone.load(tmp_path / "clone")
            assert clone.device.type == DEVICE
            clone.rollout(frames, actions)
            state = clone.run(clone.spawn(4), actions.repeat(4, 0))[1]
            np.save(tmp_path / "frames.npy", clone.decode(state))

    assert fork(on_the_device).status() == 0
    clone = worldclone.load(tmp_path / "clone")
    here = clone.decode(clone.run(clone.spawn(4), actions.repeat(4, 0))[1])
    assert np.abs(here - np.load(tmp_path / "frames.npy").astype(float)).mean() < 1


class Graph(TorchDispatchMode):
    """Like a CUDA graph, it repeats the recorded operations on the very same tensors."""

    replays = 0

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*function.tags}
        if function is aten.index.Tensor:  # only a mask makes its shape depend on the data
            waits = any(index.dtype == torch.bool for index in arguments[1] if index is not None)
        if waits or function is aten.lift_fresh.default:
            raise RuntimeError(f"{function} needs the host, so it cannot be recorded")
        result = function(*arguments, **options or {})
        self.operations.append((function, arguments, options or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        Graph.replays += 1
        for function, arguments, options, result in self.operations:
            if not function.is_view and torch.Tag.inplace_view not in function.tags:
                again = function(*arguments, **options)
                for old, new in zip(tree_leaves(result), tree_leaves(again), strict=True):
                    if old is not None:
                        old.data.copy_(new)


@pytest.fixture
def simulated_graphs(monkeypatch):
    def capture(*arguments, **options):
        with torch.random.fork_rng([]):  # its trial passes would shift the random numbers
            return make_graphed_callables(*arguments, **options)

    make_graphed_callables = torch.cuda.make_graphed_callables
    stand_ins = {
        "CUDAGraph": Graph,
        "graph": lambda graph, pool=None: graph,
        "Stream": object,
        "stream": nullcontext,
        "synchronize": lambda: None,
        "make_graphed_callables": capture,
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch.cuda.graphs, "graph_pool_handle", lambda: None)
    monkeypatch.setattr(Graph, "replays", 0)
    for module in (graphs, acceleration):
        monkeypatch.setattr(module, "GRAPH_DEVICES", {"cpu"})


@pytest.mark.skipif(torch.accelerator.is_available(), reason="benchmarks/gpu.py checks real graphs")
@pytest.mark.usefixtures("simulated_graphs")
@pytest.mark.parametrize(("method", "dynamics"), [("grwm", "vd"), ("vae", "direct")])
def test_graphs_train_and_roll_out_as_eager_code_does(toy, tmp_path, method, dynamics):
    data = toy.recording([20, 30])
    options = {"method": method, "dynamics": dynamics, "preset": "tiny", "check": False}
    config = {stage: table | {"launch": "graph"} for stage, table in SHORT.items()}
    eager = worldclone.train(data, tmp_path / "eager", config=SHORT, **options)
    graphed = worldclone.train(data, tmp_path / "graphed", config=config, **options)
    assert Graph.replays == 2 * 2 * 2  # stages, steps, and both passes
    for part in ("codec", "dynamics"):
        torch.testing.assert_close(*(getattr(c, part).state_dict() for c in (graphed, eager)))

    graphed.dynamics.use_cuda_graphs()
    for walkers in (1, 3):
        actions = np.tile(data[0].actions[:5], (walkers, 1))
        ours, expected = (c.run(c.spawn(walkers), actions)[0] for c in (graphed, eager))
        np.testing.assert_allclose(ours, expected, atol=1e-5)
    assert Graph.replays == 8 + 2 * 5
