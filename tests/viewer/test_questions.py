"""What the viewer and a hover are told of a tensor, with torch's own indexing as the judge."""

import base64
import json
import math
import struct

import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from tensorsight.viewer import slices
from tensorsight.viewer.questions import answer

NAN, INF = math.nan, math.inf


def ask(tensor, kind, **plane):
    question = {"ask": kind} | ({} if kind == "facts" else {"shape": list(tensor.shape), "plane": plane})
    return json.loads(json.dumps(answer("x", tensor, question), allow_nan=False))


def unpacked(text, code):
    return [value for (value,) in struct.iter_unpack(f"<{code}", base64.b64decode(text))]


def cells(found):
    dtype = {"f": torch.float32, "d": torch.float64}.get(found["code"], torch.int64)
    return torch.tensor(unpacked(found["cells"], found["code"]), dtype=dtype).view(found["shape"])


def freed():
    tensor = torch.ones(4)
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: torch.tensor([1.5, NAN, -INF, -2.0, NAN]), "-2 to 1.5, 2 NaN, 1 Inf"),
        (lambda: torch.tensor([NAN, 1.0]).expand(10**6, 10**6, 2), "1, 1,000,000,000,000 NaN"),
        (lambda: torch.full((2,), NAN), "2 NaN"),
        (lambda: torch.tensor(2.302585), "2.30258"),
        (lambda: torch.tensor([0, 2**60 + 1]), f"0 to {2**60 + 1}"),
        (lambda: torch.tensor([True, False]), "False to True"),
        (lambda: torch.tensor([3 + 4j, 1j]).conj(), "magnitude 1 to 5, no NaN"),
        (lambda: torch.tensor([1.0, 2.0]).to(torch.float8_e4m3fn), "1 to 2, no NaN"),
        (lambda: torch.tensor([1, 60000], dtype=torch.uint16), "1 to 60000"),
        (lambda: torch.eye(3).to_sparse(), "sparse, with stored values 1, no NaN"),
        (lambda: torch.zeros(0, 3), "empty"),
        (lambda: torch.zeros(3, device="meta"), "no values to read"),
        (lambda: torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]), "no values to read"),
        (lambda: torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8), "no values to read"),
        (nn.UninitializedParameter, "no values to read"),
        (freed, "no values to read"),
        (lambda: torch.empty(2**30 + 1, dtype=torch.uint8), "too large to read at a glance"),
    ],
)
def test_every_kind_of_tensor_has_true_facts(make, words):
    assert ask(make(), "facts")["values"] == words


def test_inside_vmap_only_the_sizes_are_read():
    seen = []
    torch.vmap(lambda row: seen.append(ask(row, "facts")) or row)(torch.ones(4, 3))
    assert (seen[0]["shape"], seen[0]["nans"], seen[0]["viewable"]) == ([3], None, False)


def test_asking_leaves_no_mark_and_runs_none_of_the_users_code():
    heard = []

    class Loud(torch.Tensor):
        shape = property(heard.append)

        @classmethod
        def __torch_function__(cls, function, *_):
            heard.append(function)

    class Listening(TorchFunctionMode):
        __torch_function__ = Loud.__torch_function__

    tensor = (torch.randn(300, 300, requires_grad=True) * 2).as_subclass(Loud)
    plane = {"index": [0, 0], "rows": 0, "columns": 1}
    before = torch.get_rng_state(), torch._C._autograd._get_sequence_nr()
    with torch.autocast("cpu"), Listening():
        found = [answer("x", tensor, {"ask": kind, "shape": [300, 300], "plane": plane}) for kind in ASKS]
    assert heard == []
    assert [each for each in found if "error" in each] == []
    assert "requires grad" in found[0]["traits"]
    assert torch.equal(torch.get_rng_state(), before[0])
    assert torch._C._autograd._get_sequence_nr() == before[1]


ASKS = "facts", "first", "slice"


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.int64, torch.uint8, torch.bool])
def test_a_slice_is_exact_along_any_axes(dtype):
    tensor = (torch.rand(2, 5, 3, 4, dtype=torch.float64) * 100).to(dtype)
    found = ask(tensor, "slice", index=[1, 0, 2, 0], rows=3, columns=1, region=[1, 2, 4, 5])
    assert cells(found)[0].tolist() == tensor[1, 2:5, 2, 1:4].T.tolist()
    assert sum(found["histogram"]) == 9
    image = ask(tensor, "slice", index=[1, 0, 0, 0], rows=1, columns=3, channels=2)
    assert cells(image).tolist() == tensor[1].permute(1, 0, 2).tolist()
    assert cells(ask(tensor[1, 1, 1, 1], "slice", index=[])).item() == tensor[1, 1, 1, 1].item()


@pytest.mark.parametrize("shape", [(1000, 700), (1, 70_001), (3001, 5)])
def test_a_cell_of_a_large_slice_is_a_real_element_and_hides_no_nan_or_outlier(shape, monkeypatch):
    monkeypatch.setattr(slices, "TILE_ELEMENTS", 500)
    tensor = torch.randn(shape)
    tensor[-1, -1], tensor[0, 3], tensor[-1, -2] = NAN, -1e9, INF
    found = ask(tensor, "slice", index=[0, 0], rows=0, columns=1)
    shown, (height, width) = cells(found)[0], found["block"]
    offsets = torch.tensor(unpacked(found["offsets"], "i")).view(shown.shape)
    rows = torch.arange(len(shown))[:, None] * height + offsets // width
    columns = torch.arange(shown.shape[1]) * width + offsets % width
    torch.testing.assert_close(shown, tensor[rows, columns], rtol=0, atol=0, equal_nan=True)
    assert max(shown.shape) <= slices.MAX_SIDE
    assert shown[-1, -1].isnan() and -1e9 in shown
    assert sum(found["histogram"]) == tensor.numel() - 2


def test_the_histogram_is_that_of_torch():
    tensor = torch.randn(50, 50, dtype=torch.float64)
    found = ask(tensor, "slice", index=[0, 0], rows=0, columns=1)
    assert found["histogram"] == torch.histc(tensor, 64).tolist()
    assert ask(torch.tensor([7, 9, 9]), "slice", index=[0], columns=0)["histogram"] == [1, 0, 2]
    extremes = torch.tensor([-1.7e308, 1.7e308], dtype=torch.float64)
    assert ask(extremes, "slice", index=[0], columns=0)["histogram"] == [1, *[0] * 62, 1]


def test_the_first_nan_is_found_past_a_mask_and_in_the_order_of_the_axes():
    tensor = torch.zeros(700, 3, 500).permute(1, 2, 0)
    assert ask(tensor, "first") == {"index": None}
    tensor[0, 1, 2] = -INF
    assert ask(tensor, "first") == {"index": [0, 1, 2]}
    tensor[1, 499, 650] = tensor[2, 0, 0] = NAN
    assert ask(tensor, "first") == {"index": [1, 499, 650]}


def test_a_slice_of_a_gigabyte_touches_and_moves_only_that_slice(monkeypatch):
    tensor = torch.empty(64, 256, 128, 128)  # its pages are never written, so it takes no memory
    tensor[40, 7] = torch.randn(128, 128)
    moved, tolist = [], torch.Tensor.tolist
    monkeypatch.setattr(torch.Tensor, "tolist", lambda part: moved.append(part.nbytes) or tolist(part))
    with torch.profiler.profile(record_shapes=True) as profile:
        found = ask(tensor, "slice", index=[40, 7, 0, 0], rows=2, columns=3)
    views = {"aten::detach", "detach", "aten::select", "aten::slice", "aten::as_strided"}
    read = [shape for op in profile.events() if op.name not in views for shape in op.input_shapes]
    assert tensor.nbytes == 1 << 30
    assert torch.equal(cells(found)[0], tensor[40, 7])
    assert 128 * 128 <= max(map(math.prod, read)) <= 3 * 128 * 128  # a mask becomes three indices
    assert 0 <= sum(moved) - tensor[40, 7].nbytes < 1024
    assert len(json.dumps(found)) < 1.4 * tensor[40, 7].nbytes


@pytest.mark.parametrize(
    ("plane", "cause"),
    [
        ({"index": [0, 9], "rows": 0}, "not in a tensor of shape [2, 4]"),
        ({"index": [0, 0], "rows": 1, "columns": 1}, "not in a tensor"),
        ({"index": [0, 0], "channels": 1}, "needs 3 channels"),
        ({"index": [0, 0], "rows": 0, "region": [0, 0, 3, 1]}, "outside a plane of [2, 1]"),
    ],
)
def test_a_bad_slice_names_its_cause(plane, cause):
    assert cause in ask(torch.zeros(2, 4), "slice", **plane)["error"]


def test_a_tensor_that_has_changed_or_gone_says_so():
    assert "changed its shape to [3]" in answer("x", torch.zeros(3), {"ask": "first", "shape": [2]})["error"]
    assert "x is not a stored tensor" in answer("x", 3, {"ask": "facts"})["error"]
