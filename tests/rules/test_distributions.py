import pytest
import torch

from tensorsight_server import rules
from tests.rules.bridge import Concrete, faults_of, is_complete


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Normal", [torch.zeros(4, 3), torch.ones(3)]),
        ("Normal", [0.0, 1.0]),
        ("Beta", [torch.ones(4), 2.0]),
        ("Bernoulli", [torch.ones(4, 2)]),
        ("Categorical", [torch.ones(4, 5)]),
        ("OneHotCategorical", [torch.ones(4, 5)]),
        ("Dirichlet", [torch.ones(5)]),
        ("MultivariateNormal", [torch.zeros(4, 3), torch.eye(3)]),
    ],
)
def test_samples_and_densities_have_the_real_shapes(name, arguments):
    view, site = Concrete(), rules.OpSite()
    real = getattr(torch.distributions, name)(*arguments)
    made = rules.call_function(site, f"torch.distributions.{name}", view.value(arguments).items).value
    for method, given in (
        ("sample", []),
        ("sample", [(7,)]),
        ("log_prob", [real.sample((7,))]),
        ("entropy", []),
    ):
        outcome = rules.call_method(site, made, method, view.value(given).items)
        assert is_complete(outcome.value)
        assert not faults_of(outcome, getattr(real, method)(*given), view)
    divergence = rules.call_function(site, "torch.distributions.kl_divergence", [made, made])
    assert not faults_of(divergence, torch.distributions.kl_divergence(real, real), view)
