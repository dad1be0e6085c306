"""What the user's code calls an object."""

import textwrap
import weakref

import pytest
import torch

from tensorsight.capture.variables import variable_for


class Thing:
    pass


@pytest.mark.parametrize(
    ("source", "wanted"),
    [
        ("a, b = Thing(), Thing(); look(a); look(b); look(Thing())", ["a", "b", None]),
        ("g, d = Thing(), Thing()\nfor name, each in (('d', d), ('g', g)): look(each)", ["d", "g"]),
        ("nets = [Thing(), Thing()]\nfor net in nets: look(net)", ["nets[0]", "nets[1]"]),
        ("for net in [Thing()]: look(net)", ["net"]),
        ("nets = {'actor': Thing()}; look(nets['actor'])", ["nets['actor']"]),
        ("def train(model): look(model)\nnet = Thing(); train(net); train(Thing())", ["net", "model"]),
        ("model = torch.nn.Sequential(torch.nn.ReLU()); look(model[0])", ["model[0]"]),
        (
            """
            class Agent:
                def __init__(self): self.actor, self.critics = Thing(), [Thing()]
                def apply(self, net): look(net)
                def train(self): self.apply(self.actor); self.apply(self.critics[0])
                @property
                def trap(self): raise AssertionError
            agent = Agent(); agent.train(); look(agent.actor)
            """,
            ["self.actor", "self.critics[0]", "agent.actor"],
        ),
    ],
)
def test_the_lasting_name_wins(source, wanted):
    found = []

    def look(_target):
        found.append(variable_for(_target))

    exec(textwrap.dedent(source), {"Thing": Thing, "look": look, "torch": torch})
    assert found == wanted


def test_looking_keeps_no_local_alive_and_leaves_locals_to_those_who_hold_it():
    thing = Thing()
    reference = weakref.ref(thing)
    name = variable_for(thing)
    del thing
    is_freed, held = reference() is None, locals()
    variable_for(reference)
    assert (name, is_freed, held["reference"]) == ("thing", True, reference)
