"""Stand in for SGLang's compiled operators, which PyPI has only for CUDA.

SGLang imports them even where its plain PyTorch code runs in their place. So any name
can be imported from here, and calling one is an error.
"""

from collections.abc import Callable
from typing import NoReturn


def __getattr__(name: str) -> Callable[..., NoReturn]:
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*_args: object, **_kwargs: object) -> NoReturn:
        raise NotImplementedError(f"sgl_kernel.{name} is not installed")

    return missing
