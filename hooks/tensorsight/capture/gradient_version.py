"""Shows whether a gradient has been replaced or written to, without reading it or keeping it alive."""

from __future__ import annotations

from torch import Tensor

from tensorsight import torch_private
from tensorsight.capture.weak import Weak, weak_or_none


class GradientVersion:
    """A parameter's gradient at one moment. Writes through `.data` go unseen."""

    __slots__ = ("_gradient", "_parameter", "_version")

    def __init__(self, parameter: Tensor) -> None:
        with torch_private.without_function_modes():
            gradient = parameter.grad
            self._version = None if gradient is None else torch_private.version(gradient)
        self._parameter, self._gradient = Weak(parameter), weak_or_none(gradient)

    @property
    def parameter(self) -> Tensor | None:
        return self._parameter()

    def is_untouched(self) -> bool:
        parameter, gradient = self._parameter(), self._gradient()
        if parameter is None or gradient is None:
            return False
        with torch_private.without_function_modes():
            return parameter.grad is gradient and torch_private.version(gradient) == self._version
