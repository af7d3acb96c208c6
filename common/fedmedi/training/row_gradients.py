"""A gradient for each row of a batch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from fedmedi.models.network import Network


class _Call(nn.Module):
    def __init__(self, network: Network, loss: Callable[[Any], Tensor]) -> None:
        super().__init__()
        self.network, self.forward = network, loss


def row_gradients(
    network: Network, parameters: dict[str, Tensor], loss: Callable[[Any], Tensor], rows: Any
) -> dict[str, Tensor]:
    """By name, [rows, *the parameter's shape]. `loss` gets one row of each tensor in `rows`.

    No row can touch another's gradient, and the result can be differentiated by the rows.
    Opacus's own hooks would miss our encoders, whose weights are not in standard layers.
    """
    call = _Call(network, loss)

    def at(weights: dict[str, Tensor], row: Any) -> Tensor:
        named = {f"network.{name}": own for name, own in weights.items()}
        result: Tensor = torch.func.functional_call(call, named, (row,), tie_weights=False)
        return result

    # The fused kernels have no rule for batches of batches, and no second derivative.
    with sdpa_kernel(SDPBackend.MATH):
        weights = {name: own.detach() for name, own in parameters.items()}
        found: dict[str, Tensor] = torch.vmap(torch.func.grad(at), (None, 0))(weights, rows)
    return found
