"""Time and memory of an analysis as a file grows: `python -m tests.benchmarks.analysis_growth`."""

import gc
import time
import timeit
import tracemalloc

from tensorsight_server.interp import Role, analyze
from tests.interp.checking import MAIN, project_of

BLOCK = """
class Block{number}(nn.Module):
    def __init__(self, width, heads=4):
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x):
        B, T, C = x.shape
        q, k, v = self.qkv(x).view(B, T, 3, self.heads, C // self.heads).permute(2, 0, 3, 1, 4)
        scores = (q @ k.transpose(-2, -1)).softmax(-1)
        y = (scores @ v).transpose(1, 2).reshape(B, T, C)
        return x + self.mlp(y)

"""


def shapes_in(code):
    return analyze(project_of(code), MAIN, strict=True).entries([Role.TARGET])


def cost_of(action, argument):
    """The time is the least of three runs. Garbage is collected between them, as in the server."""
    seconds = min(timeit.repeat(lambda: action(argument), gc.collect, time.process_time, repeat=3, number=1))
    tracemalloc.start()
    action(argument)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{seconds:.2f} s of CPU, {peak / 1e6:.1f} MB"


def main():
    for blocks in (70, 700):
        code = "".join(BLOCK.format(number=number) for number in range(blocks))
        lines, variables = code.count("\n"), len(shapes_in(code))
        print(f"{lines:,} lines, {variables:,} variables: {cost_of(shapes_in, code)}")


if __name__ == "__main__":
    main()
