"""What can be checked of the GPU path without one: on a simulated device, and simulated graphs."""

from contextlib import contextmanager, nullcontext
from functools import cache
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from torch.utils import _foreach_utils
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import (
    _DummyBackendModule,
    _setup_privateuseone_for_python_backend,
)

import worldclone
from worldclone.models import graphs
from worldclone.models.devices import choose_device
from worldclone.training.data.dataset import TrainingSet
from worldclone.training.engine import acceleration

aten = torch.ops.aten
DEVICE = "remote"
STORED = Path(__file__).parents[1] / "stored/2"
SHORT = {stage: {"schedule": {"steps": 2}} for stage in ("autoencoder", "diffusion", "direct")}
# On any device, these may be given indices that are on the CPU.
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


@cache
def cuda_only():
    """The operators for which PyTorch's own table has a CUDA kernel, and none that MPS can use."""
    table = files("torchgen") / "packaged/ATen/native/native_functions.yaml"
    entries = {e["func"].split("(")[0]: e for e in yaml.load(table.read_bytes(), yaml.CSafeLoader)}

    def lacks(entry):
        delegate = entries.get(entry.get("structured_delegate"), {})
        keys = ", ".join(entry.get("dispatch", {}) | delegate.get("dispatch", {})).split(", ")
        return "CUDA" in keys and not any(k == "MPS" or k.startswith("Composite") for k in keys)

    return {f"aten::{name}" for name, entry in entries.items() if lacks(entry)}


class Remote(torch.Tensor):
    """A tensor on a device that computes like the CPU, but by the rules of Apple's MPS."""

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
        if function.name() in cuda_only():
            raise NotImplementedError(f"this device has no {function}")
        if function is aten._adaptive_avg_pool2d.default:
            sides = zip(arguments[0].shape[-2:], arguments[1], strict=True)
            if any(old % new for old, new in sides):
                raise NotImplementedError("this device pools only equal cells")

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
    # PyTorch grants a private device all that CUDA has.
    _foreach_utils._get_foreach_kernels_supported_devices = lambda: ["cuda"]

    def make(function, *arguments, **options):
        if any(isinstance(leaf, Remote) for leaf in tree_leaves(arguments)):
            return Remote.__torch_dispatch__(function, (), arguments, options)
        return Remote(function(*arguments, **options | {"device": "cpu"}))

    library = torch.library.Library("_", "IMPL")
    library.fallback(make, "PrivateUse1")
    torch._C._set_only_lift_cpu_tensors(True)
    torch.__future__.set_swap_module_params_on_conversion(True)
    backward = torch.autograd.backward

    def on_this_thread(*arguments, **options):
        """The engine may have begun before the fork, and then has no thread for this device."""
        with torch.autograd.set_multithreading_enabled(False):
            backward(*arguments, **options)

    torch.autograd.backward = on_this_thread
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
            with pytest.raises(NotImplementedError, match="equal cells"):
                torch.adaptive_avg_pool1d(torch.zeros(1, 5, device=DEVICE), 2)
            with pytest.raises(NotImplementedError, match="geqrf"):
                torch.eye(2).to(DEVICE).geqrf()
            assert choose_device().type == "cpu"
            for method, dynamics in pairs.items():
                options = {"method": method, "dynamics": dynamics, "config": config, "check": False}
                options |= {"preset": "tiny", "size": 8, "device": DEVICE}
                worldclone.train(small_maze, tmp_path / method, **options)
                clone = worldclone.load(tmp_path / method, DEVICE)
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
            worldclone.train(data, tmp_path / "clone", size=8, device=DEVICE, **options)
            clone = worldclone.load(tmp_path / "clone", DEVICE)
            assert clone.device.type == DEVICE
            clone.rollout(frames, actions)
            state = clone.run(clone.spawn(4), actions.repeat(4, 0))[1]
            np.save(tmp_path / "frames.npy", clone.decode(state))

    assert fork(on_the_device).status() == 0
    clone = worldclone.load(tmp_path / "clone")
    here = clone.decode(clone.run(clone.spawn(4), actions.repeat(4, 0))[1])
    assert np.abs(here - np.load(tmp_path / "frames.npy").astype(float)).mean() < 1


def test_a_clone_for_the_cpu_never_visits_the_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert choose_device().type == "cuda"
    visited, move = [], torch.nn.Module.to
    monkeypatch.setattr(torch.nn.Module, "to", lambda m, to: visited.append(to.type) or move(m, to))
    worldclone.load(STORED / "survey.safetensors", "cpu")
    assert visited == ["cpu"]


def test_a_survey_that_is_loaded_in_inference_mode_draws_the_same_frames():
    usual = worldclone.load(STORED / "survey.safetensors")
    with torch.inference_mode():
        clone = worldclone.load(STORED / "survey.safetensors")
        np.testing.assert_array_equal(clone.decode(clone.spawn(2)), usual.decode(usual.spawn(2)))


@pytest.mark.parametrize(
    ("device", "words"), [("gpu", "'gpu' is unknown"), ("cuda:99", "finds no cuda:99")]
)
def test_a_device_that_is_not_there_is_refused_first(toy, tmp_path, device, words):
    with pytest.raises(worldclone.InputError, match=f"{words}.* Choose from cpu"):
        worldclone.train(toy.recording([9]), tmp_path / "run", device=device)
    assert not (tmp_path / "run").exists()


class Graph(TorchDispatchMode):
    """Like a CUDA graph, it repeats the recorded operations on the very same tensors."""

    replays = 0

    def __init__(self):
        super().__init__()
        self.operations, self.overwritten = [], []

    def __enter__(self):
        self.random = torch.get_rng_state()
        return super().__enter__()

    def __exit__(self, *error):
        """Recording does none of the work."""
        super().__exit__(*error)
        torch.set_rng_state(self.random)
        for tensor, before in reversed(self.overwritten):
            tensor.data.copy_(before)

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*function.tags}
        if function is aten.index.Tensor:  # only a mask makes its shape depend on the data
            waits = any(index.dtype == torch.bool for index in arguments[1] if index is not None)
        if waits or function is aten.lift_fresh.default:
            raise RuntimeError(f"{function} needs the host, so it cannot be recorded")
        if function._schema.is_mutable and torch.Tag.inplace_view not in function.tags:
            self.overwritten += [(tensor, tensor.clone()) for tensor in tree_leaves(arguments[0])]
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
    stand_ins = {
        "CUDAGraph": Graph,
        "graph": lambda graph, **options: graph,
        "Stream": object,
        "stream": nullcontext,
        "synchronize": lambda: None,
        "device": nullcontext,
        "get_rng_state": lambda device: None,
        "set_rng_state": lambda state, device: None,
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
def test_graphs_train_and_roll_out_as_eager_code_does(toy, tmp_path, monkeypatch, method, dynamics):
    data = toy.recording([20, 30])
    options = {"method": method, "dynamics": dynamics, "preset": "tiny", "check": False}

    def train(launch):
        config = {stage: {"schedule": {"steps": 9}, "launch": launch} for stage in SHORT}
        return worldclone.train(data, tmp_path / launch, config=config, **options)

    with monkeypatch.context() as patch:
        patch.setattr(graphs, "GRAPH_DEVICES", set())
        eager = train("eager")
    graphed = train("graph")
    # Each stage has both passes of 9 steps. The optimiser has two graphs, each with a warm-up.
    trained = 2 * (2 * 9 + 9 - 2 * graphs.WARM_UP_CALLS)
    assert Graph.replays == trained
    for part in ("codec", "dynamics"):
        torch.testing.assert_close(*(getattr(c, part).state_dict() for c in (graphed, eager)))

    graphed.dynamics.use_cuda_graphs()
    for walkers in (1, 3):
        actions = np.tile(data[0].actions[:5], (walkers, 1))
        ours, expected = (c.run(c.spawn(walkers), actions)[0] for c in (graphed, eager))
        np.testing.assert_allclose(ours, expected, atol=1e-5)
    assert Graph.replays == trained + 2 * (5 - graphs.WARM_UP_CALLS)
