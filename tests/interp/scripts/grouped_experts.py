import torch
import torch.nn.functional as F
from einops.layers.torch import EinMix

tokens, experts = torch.randn(16, 8), torch.randn(2, 8, 24)
ends = torch.tensor([8, 16], dtype=torch.int32)
routed = F.grouped_mm(tokens, experts, offs=ends)
summed = F.grouped_mm(tokens.T, routed, offs=ends)
batched = F.grouped_mm(tokens.view(2, 8, 8), experts)
mixer = EinMix("b (t p) c -> b t d", weight_shape="p c d", p=2, c=24, d=5)
mixed = mixer(batched)
