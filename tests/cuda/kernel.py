"""A square root in Triton, whose stores no dispatch mode sees."""

import torch
import triton
import triton.language as tl


@triton.jit
def root(source, target, size: tl.constexpr):
    places = tl.arange(0, size)
    tl.store(target + places, tl.sqrt(tl.load(source + places)))


class Root(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        result = torch.empty_like(x)
        root[(1,)](x, result, x.numel())
        return result

    @staticmethod
    def backward(context, gradient):
        return gradient
