"""Bad data is followed back to its sample and, where there is evidence, to the line that made it."""

import pytest

from tests.capture.scripts import finds, watched

LOADER = """
    from torch.utils.data import DataLoader, Dataset, Subset
    device = torch.empty(0).device
    torch.set_default_device(None)
    class Slices(Dataset):
        def __init__(self):
            self.volume, self.fetched = torch.rand(32, 4), 0
            self.volume[21] = {value}
        def __len__(self):
            return 32
        def __getitem__(self, index):
            self.fetched += 1
            raw = self.volume[index]{convert}
            return {sample}, index  # born
    net, data = mlp().to(device), Slices()
    for x, _ in DataLoader({data}, 4, shuffle=True, num_workers={workers}):
        net(x.to(device)).mean().backward()  # <-
    fetched = data.fetched
"""
PARTS = {"value": 0, "convert": "", "sample": "raw / raw.max()", "data": "data", "workers": 0}


def source_of(**parts):
    result = watched(LOADER.format_map(PARTS | parts), health=False)
    source = result.run.nan_source
    assert (source.phase, source.line, source.sample) == ("input", result.line_of("# <-"), "21")
    assert "That is sample 21 of Slices" in source.cause
    return source, result.line_of("# born")


@pytest.mark.parametrize(
    "parts", [{}, {"workers": 2}, {"convert": ".numpy()"}, {"data": "Subset(data, range(10, 30))"}], ids=str
)
def test_the_sample_is_fetched_again(parts):
    source, line = source_of(**parts)
    assert source.born.line == line


def test_a_sample_that_is_stored_with_a_nan_has_no_birthplace():
    assert source_of(value="nan", sample="raw")[0].born is None


def test_a_sample_that_is_finite_the_second_time_is_still_named():
    is_replay = "torch.utils._python_dispatch._get_current_dispatch_mode()"
    source, _ = source_of(sample=f"raw + (nan if index == 21 and not {is_replay} else 0)")
    assert source.born is None


def test_numpys_warning_is_evidence():
    source = finds(
        """
        import warnings
        warnings.simplefilter("default")
        warnings.showwarning, __file__ = lambda *_: None, train.__code__.co_filename
        table = np.log(np.array([[1.0, 2, 3, -4]], np.float32))
        mlp()(torch.tensor(table)).mean().backward()  # <-
        """,
        None, 0, "input", "invalid value encountered in log",
    )  # fmt: skip
    assert source.born.line == source.line - 1


def test_an_op_in_a_library_is_shown_with_the_users_own_line(tmp_path, monkeypatch):
    (packages := tmp_path / "site-packages").mkdir()
    (packages / "scoring_library.py").write_text("def score(x):\n    return (x * 0).log()\n")
    monkeypatch.syspath_prepend(packages)
    result = watched(
        "import scoring_library\nscoring_library.score(mlp()(torch.ones(4))).sum().backward()  # <-"
    )
    assert result.run.nan_source.file.endswith("scoring_library.py")
    assert f"  from      {result.path}:{result.line_of('# <-')}  scoring_library.score(" in result.stderr


def test_a_transform_that_fails_by_chance_is_found_and_reported_once():
    source = """
        device = torch.empty(0).device
        torch.set_default_device(None)
        class Normalise(nn.Module):
            def forward(self, x):
                return x / x.max()  # <-
        class Crops(torch.utils.data.Dataset):
            normalise, fetched = Normalise(), 0
            def __len__(self):
                return 40
            def __getitem__(self, index):
                self.fetched += 1
                return self.normalise(torch.rand(4) * (self.fetched != 25))
        net = mlp().to(device)
        for x in torch.utils.data.DataLoader(Crops(), 2):
            net(x.to(device)).mean().backward()
    """
    finds(source, "div", 12)
