"""Loaders, images and devices. Answers for torchvision and scikit-learn were compared with real runs."""

from tests.interp.checking import check

_VISION = """
        from PIL import Image
        from torch.utils.data import DataLoader
        from torchvision import datasets, transforms as T
        import torchvision.transforms.functional as TF
"""


def test_standard_datasets():
    check(
        _VISION
        + """
        steps = T.Compose([T.Resize(32), T.ToTensor(), T.Normalize((0.5,), (0.5,))])
        digits = datasets.MNIST(".", train=False, transform=steps)
        for images, labels in DataLoader(digits, 64):
            x = images * 2  # x: [B, 1, 32, 32] = [16..64, 1, 32, 32] float32
        raw = digits.data  # raw: [10000, 28, 28] uint8
        scores = torch.zeros(len(digits.classes))  # scores: [10]
        digits.data = digits.data[:640]
        for images, labels in DataLoader(digits, 64):
            x = images.view(64, -1)  # x: [64, 1024]
        one_hot = lambda y: torch.zeros(10)
        x, y = datasets.CIFAR10(".", True, T.ToTensor(), one_hot)[0]  # x: [3, 32, 32]; y: [10]
        crop = T.Compose([T.Resize(256), T.RandomApply([T.Pad(1)]), T.CenterCrop(224), T.ToTensor()])
        x, y = datasets.ImageFolder(".", crop)[0]  # x: [3, 224, 224]
        x, y = datasets.ImageFolder(".", T.ToTensor())[0]  # x: [3, ?, ?]
    """
    )


def test_images_and_functional_transforms():
    check(
        _VISION
        + """
        picture = Image.open("a.png").convert("RGB").resize((30, 20))
        array = np.array(picture)  # array: [20, 30, 3] uint8
        grey = np.asarray(picture.convert("L"))  # grey: [20, 30]
        x = TF.to_tensor(picture)  # x: [3, 20, 30] float32
        small = TF.resize(x, 10)  # small: [3, 10, 15]
        padded = T.Pad((1, 2))(x[None])  # padded: [1, 3, 24, 32]
        kept = T.ToTensor()(np.zeros((5, 6, 3)))  # kept: [3, 5, 6] float64
    """
    )


def test_a_short_last_batch_is_an_error_only_if_it_is_sure_to_come():
    check("""
        from torch.utils.data import DataLoader
        def train(loader):
            for x in loader:
                x.view(8, 3)
        train(DataLoader(torch.ones(20, 3), 8, **({"drop_last": True} if input() else {})))
        for x in DataLoader(torch.ones(20, 3), 8):
            x.view(8, 3)  # error: bad-reshape
    """)


def test_code_must_work_on_either_device_unless_it_demands_a_gpu():
    check("""
        device = "cuda" if torch.cuda.is_available() else "cpu"
        a, b = torch.ones(2, device=device), torch.ones(2).cuda()
        a + b  # error: device-mismatch
        assert torch.cuda.is_available()
        a * b
    """)


def test_arrays_from_scikit_learn():
    check("""
        from sklearn import datasets
        from sklearn.model_selection import train_test_split
        from sklearn.preprocessing import StandardScaler
        iris = datasets.load_iris()
        parts = train_test_split(iris.data, iris.target, test_size=0.33, random_state=0)
        train, test, _, answers = parts  # train: [100, 4]; test: [50, 4]; answers: [50] int64
        x = torch.tensor(StandardScaler().fit_transform(train))  # x: [100, 4] float64
        nn.Linear(4, 3)(x)  # error: dtype-mismatch
        points, labels = datasets.make_moons(30, noise=0.1)  # points: [30, 2]; labels: [30]
    """)


def test_normalize_needs_a_tensor_with_one_mean_for_each_channel():
    check(
        _VISION
        + """
        from torchvision.transforms import v2

        grey, half = torch.rand(1, 8, 8), (0.5, 0.5, 0.5)
        wide = v2.Normalize(half, half)(grey)  # wide: [3, 8, 8]
        plane = v2.ToImage()(grey[0])  # plane: [1, 8, 8]
        T.Normalize(half, half)(grey)  # error: size-mismatch
        T.Normalize(half, half)(Image.open("a.png"))  # error: not-a-tensor
        digits = datasets.MNIST(".", transform=T.Compose([T.ToTensor(), T.Normalize(half, half)]))
        images, labels = next(iter(DataLoader(digits, 64)))  # error: size-mismatch
    """
    )
