"""Loss layers. Each hands its settings to the rule of its function."""

from ...values import Tensor, Value
from ..core.op import Op
from ..core.registry import RULES
from ..ops.conversion import require_one_element
from .registry import LayerSettings, layer

_REDUCTION = "size_average=None reduce=None reduction='mean'"
_CLASSES = "weight=None size_average=None ignore_index=-100 reduce=None reduction='mean'"
_LOSSES = {
    "L1Loss": ("l1_loss", _REDUCTION),
    "MSELoss": ("mse_loss", _REDUCTION),
    "SmoothL1Loss": ("smooth_l1_loss", _REDUCTION + " beta=1.0"),
    "HuberLoss": ("huber_loss", "reduction='mean' delta=1.0"),
    "KLDivLoss": ("kl_div", _REDUCTION + " log_target=False"),
    "SoftMarginLoss": ("soft_margin_loss", _REDUCTION),
    "HingeEmbeddingLoss": ("hinge_embedding_loss", "margin=1.0 " + _REDUCTION),
    "PoissonNLLLoss": (
        "poisson_nll_loss",
        "log_input=True full=False size_average=None eps=1e-8 reduce=None reduction='mean'",
    ),
    "GaussianNLLLoss": ("gaussian_nll_loss", "full=False eps=1e-6 reduction='mean'"),
    "BCELoss": ("binary_cross_entropy", "weight=None " + _REDUCTION),
    "BCEWithLogitsLoss": ("binary_cross_entropy_with_logits", f"weight=None {_REDUCTION} pos_weight=None"),
    "CrossEntropyLoss": ("cross_entropy", _CLASSES + " label_smoothing=0.0"),
    "NLLLoss": ("nll_loss", _CLASSES),
    "MultiLabelMarginLoss": ("multilabel_margin_loss", _REDUCTION),
    "MultiLabelSoftMarginLoss": ("multilabel_soft_margin_loss", "weight=None " + _REDUCTION),
    "MultiMarginLoss": ("multi_margin_loss", "p=1 margin=1.0 weight=None " + _REDUCTION),
    "CosineEmbeddingLoss": ("cosine_embedding_loss", "margin=0.0 " + _REDUCTION),
    "MarginRankingLoss": ("margin_ranking_loss", "margin=0.0 " + _REDUCTION),
    "TripletMarginLoss": ("triplet_margin_loss", "margin=1.0 p=2.0 eps=1e-6 swap=False " + _REDUCTION),
    "TripletMarginWithDistanceLoss": (
        "triplet_margin_with_distance_loss",
        "distance_function=None margin=1.0 swap=False reduction='mean'",
    ),
    "CTCLoss": ("ctc_loss", "blank=0 reduction='mean' zero_infinity=False"),
}


def _hold_weights(op: Op, s: LayerSettings) -> None:
    """They are buffers, so they move with the layer."""
    if isinstance(flag := s["size_average"], Tensor):  # as in `nn.MSELoss(output, target)`
        require_one_element(op, flag, f"`size_average`, in building {op.subject},")
    for name in ("weight", "pos_weight"):
        if isinstance(s[name], Tensor):
            s.layer.tensors[name] = s.layer.settings.pop(name)


def _forward(op: Op, s: LayerSettings, *arguments: Value, **keywords: Value) -> Tensor:
    function, signature = _LOSSES[s.class_name]
    held = s.layer.settings | s.layer.tensors
    settings = {name: value for name, value in held.items() if f" {name}=" in f" {signature}"}
    loss: Tensor = RULES[f"torch.nn.functional.{function}"].apply(op, arguments, settings | keywords)
    return loss


for _name, (_, _signature) in _LOSSES.items():
    layer(_name, _signature, _hold_weights)(_forward)
