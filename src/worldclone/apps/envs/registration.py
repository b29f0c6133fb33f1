"""Registering the environments without importing Gymnasium, which `--help` must not wait for."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType


def register_when_possible() -> None:
    """Now if Gymnasium has been imported, and else as soon as it is."""
    if "gymnasium" in sys.modules:
        _register()
    else:
        sys.meta_path.insert(0, _Watcher())


def _register() -> None:
    from gymnasium import register, registry

    if "Clone-v0" not in registry:
        register(
            "Clone-v0",
            entry_point=f"{__package__}.single:CloneEnv",
            vector_entry_point=f"{__package__}.vector:CloneVectorEnv",
        )
        register("World-v0", entry_point=f"{__package__}.single:WorldEnv")
        register(
            "PointNav-v0",
            entry_point=f"{__package__}.pointnav:PointNavEnv",
            vector_entry_point=f"{__package__}.pointnav:PointNavVectorEnv",
        )


class _Watcher:
    """Gymnasium has no plug-in entry points, and does not import a module a second time."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "gymnasium":
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (other.find_spec(name, path, target) for other in others)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_register(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:
                    _register()

            spec.loader.exec_module = execute_and_register  # type: ignore[method-assign]
        return spec
