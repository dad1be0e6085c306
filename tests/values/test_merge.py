from tensorsight_server.dims import Dim, symbol
from tensorsight_server.values import (
    BOOL,
    DTYPES,
    FALSE,
    TRUE,
    Facts,
    Rest,
    Tensor,
    Unknown,
    join,
    lift,
    show_shape,
    size_of,
    substitute,
    unknown_tensor,
)

B, T, C = map(symbol, "BTC")


def test_a_join_keeps_only_what_both_branches_say():
    joined = join(Tensor((B, T, C), DTYPES["float32"]), Tensor((B, T + 1, C), DTYPES["float16"]))
    assert (show_shape(joined.shape), joined.dtype) == ("[B, ?, C]", None)


def test_a_join_of_different_ranks_keeps_the_common_ends():
    assert show_shape(join(Tensor((B, T, C)), Tensor((B, C))).shape) == "[B, ..., C]"
    assert show_shape(join(Tensor((B, B)), Tensor((B,))).shape) == "[B, ...]"


def test_a_join_of_plain_values_keeps_their_kind():
    assert join(TRUE, FALSE) == BOOL
    assert join(lift((1, 2)), lift((1, 3))).items[0] == lift(1)
    assert isinstance(join(lift("a"), Tensor((B,))), Unknown)


def test_what_is_learnt_of_unknown_axes_reaches_every_value_that_holds_them():
    tensor, facts = unknown_tensor(free=True), Facts()
    sizes, count = size_of(tensor.shape), lift(tensor.numel)
    facts.learn_axes(tensor.rest, (B, T))
    assert substitute(tensor, facts).shape == (B, T)
    assert substitute(sizes, facts) == size_of((B, T))
    assert str(substitute(count, facts).dim) == "B*T"


def test_facts_never_define_something_by_itself():
    facts, rest = Facts(), Rest()
    facts.learn_size(B.symbol, T)
    facts.learn_size(T.symbol, B + 1)
    facts.learn_axes(rest, (Dim(2), rest))
    assert (list(facts.sizes), facts.axes) == ([B.symbol], {})
