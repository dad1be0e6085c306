"""Which name a rank proposes. The first proposal wins, whichever rank makes it."""

import torch.distributed

from tensorsight.capture import membership
from tensorsight.capture.ranks import RankInRun, agree_on_name


def test_a_rank_never_proposes_a_run_in_which_it_sat_under_another_rank(trace_folder, monkeypatch):
    member = membership.Membership(trace_folder, RankInRun("launch"))
    monkeypatch.setattr(membership, "_has_group", lambda: True)
    monkeypatch.setattr("torch.distributed.get_rank", lambda: 1)
    monkeypatch.setattr("torch.distributed.get_world_size", lambda: 2)
    monkeypatch.setattr("tensorsight.torch_private.default_store", torch.distributed.HashStore)
    member.join_group()
    member.close(0, None, is_idle=True)
    (log,) = trace_folder.glob("runs/*/*.jsonl")
    assert log.name == "rank-1.jsonl" and log.parent.name != "launch"


def test_a_broken_store_costs_only_the_shared_name():
    assert agree_on_name(None, "own") == "own"
