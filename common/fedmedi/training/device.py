"""Where the network runs, and at what precision it trains."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Device:
    kind: str = "cpu"
    half: torch.dtype | None = None
    """The type of mixed-precision training. Weights and predictions stay in float32."""

    @classmethod
    def best(cls) -> "Device":
        if not torch.cuda.is_available():
            return cls()
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return cls("cuda", torch.bfloat16 if native else torch.float16)

    @classmethod
    def for_backbone(cls) -> "Device":
        """Its large products repay bfloat16 on a processor that has it. Our small ones do not."""
        best = cls.best()
        native = any(torch.cpu.get_capabilities().get(n) for n in ("avx512_bf16", "amx_bf16"))
        return cls(half=torch.bfloat16) if best.kind == "cpu" and native else best

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.kind, dtype=self.half, enabled=self.half is not None)

    def gradient_scaler(self) -> torch.GradScaler:
        return torch.GradScaler(self.kind, enabled=self.half is torch.float16)
