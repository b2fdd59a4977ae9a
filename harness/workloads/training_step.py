"""Compiles and runs one training step of a small transformer on the device that its argument names.

It prints as JSON how many of its graphs hit, the seconds that the step took, and the norm of the gradients.
"""

import json
import sys
import time

import torch
from torch._dynamo.utils import counters

torch.manual_seed(0)
layer = torch.nn.TransformerEncoderLayer(256, 4, 1024, dropout=0, activation="gelu", batch_first=True)
model = torch.nn.TransformerEncoder(layer, 4).to(sys.argv[1])
batch, target = torch.randn(2, 8, 128, 256, device=sys.argv[1])


def gradient_norm(forward):
    model.zero_grad()
    torch.nn.functional.mse_loss(forward(batch), target).backward()
    return torch.nn.utils.get_total_norm([each.grad for each in model.parameters()]).item()


expected = gradient_norm(model)
started = time.perf_counter()
norm = gradient_norm(torch.compile(model))
seconds = time.perf_counter() - started
torch.testing.assert_close(norm, expected, rtol=1e-3, atol=0)
hits, misses = (counters["inductor"][f"fxgraph_cache_{each}"] for each in ("hit", "miss"))
print(json.dumps({"hits": hits, "kernels": hits + misses, "seconds": seconds, "norm": norm}))
