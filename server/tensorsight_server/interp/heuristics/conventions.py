"""The habits of particular libraries, which the interpreter relies on without reading their source."""

import ast
import re

from ...syntax.mentions import mentions
from ...syntax.outline import Def, FunctionNode, all_statements, callee_name, once_per_node

# These are known by rules and models, never by their source.
UNREAD_PACKAGES = (
    "torch", "numpy", "einops", "jaxtyping", "torchtyping", "beartype", "typing_extensions", "tqdm", "pytest",
    "torchvision.transforms", "torchvision.datasets", "PIL", "matplotlib", "pandas", "scipy", "sklearn",
    "huggingface_hub", "wandb", "cv2", "yaml", "packaging", "triton", "toml", "tomli", "omegaconf", "hydra",
    "easydict", "lightning", "pytorch_lightning", "gymnasium", "gym", "rich", "loguru",
)  # fmt: skip
# What to install for the imports that models most often need.
_SAME_NAME = (
    "torchvision torchaudio timm transformers diffusers accelerate peft datasets tokenizers safetensors "
    "kornia monai torchmetrics xformers fairscale deepspeed fvcore mmengine mmcv ultralytics librosa "
    "albumentations torchtext torchdiffeq torchrl tensordict gpytorch e3nn lpips yacs addict munch "
    "torch_geometric torch_scatter flash_attn mamba_ssm vit_pytorch x_transformers rotary_embedding_torch "
    "segmentation_models_pytorch efficientnet_pytorch sentence_transformers stable_baselines3 ml_collections "
    "opt_einsum vector_quantize_pytorch"
)
_RENAMED = "open_clip:open_clip_torch skimage:scikit_image whisper:openai_whisper pyro:pyro_ppl attr:attrs"
DISTRIBUTIONS = {
    name.partition(":")[0]: name.rpartition(":")[2].replace("_", "-")
    for name in f"{_SAME_NAME} {_RENAMED}".split()
}
# Libraries that look at what they are given, and change none of it.
OBSERVERS = (
    "print", "repr", "logging", "warnings", "os", "sys", "json", "time", "pprint", "inspect", "re",
    "wandb", "tqdm", "matplotlib", "torch", "numpy", "typing", "pickle", "gc", "weakref", "yaml", "toml",
    "rich", "loguru",
)  # fmt: skip
# The parts of those that may rebuild a model that they are given.
REBUILDERS = (
    "torch.ao.", "torch.quantization.", "torch.fx.", "torch.distributed.tensor.",
    "torch.nn.utils.parametrize.", "torch.nn.utils.stateless.",
)  # fmt: skip
OP_LIBRARIES = ("torch.", "numpy.", "einops.")
OP_PREFIXES = (*OP_LIBRARIES, "F.", "nn.", "np.")  # as code usually imports them
OUTPUT_CLASS = (
    "transformers",
    "ModelOutput",
)  # a dataclass that is also a dict of its fields that are not None
WEIGHT_LOADERS = ("from_pretrained",)  # class methods that build a model from files
# These decorators of transformers repack a model's outputs or refresh a buffer, and change no shape.
REPACK_OUTPUTS = ("can_return_tuple", "capture_outputs")
KEEP_SHAPES = (*REPACK_OUTPUTS, "filter_output_hidden_states", "dynamic_rope_update")
_EXPECTS_FAILURE = ("xfail", "expectedFailure")
_GPU = re.compile("cuda|gpu", re.IGNORECASE)


def expects_failure(function: FunctionNode) -> bool:
    """Whether pytest or unittest is told that this test fails."""
    return any(callee_name(node) in _EXPECTS_FAILURE for node in getattr(function, "decorator_list", ()))


def is_registered(definition: Def | ast.ClassDef) -> bool:
    """Whether a decorator such as timm's `@register_model` enters it in a registry, under its own name."""
    return any("register" in callee_name(node) for node in definition.decorator_list)


def mentions_gpu(condition: ast.expr) -> bool:
    return any(map(_GPU.search, mentions(condition).names))


@once_per_node
def moves_if_gpu(tree: ast.Module) -> bool:
    """Whether the file has an `if cuda: model.cuda()`, after which a device is known on one side only."""
    return any(
        isinstance(node, ast.If)
        and (mentions_gpu(node.test) or "cuda" in mentions(node.test).texts)
        and any(map(_moves_to_gpu, node.body))
        for node in all_statements(tree)
    )


def _moves_to_gpu(statement: ast.stmt) -> bool:
    for node in ast.walk(statement):
        match node:
            case ast.Call(ast.Attribute(_, "cuda")):
                return True
            case ast.Call(ast.Attribute(_, "to"), [ast.Constant(str(name)), *_]) if name.startswith("cuda"):
                return True
    return False
