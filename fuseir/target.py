"""The processor that code is compiled for."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str  # as LLVM spells them: "+avx2,-avx512f"
    host: Target | None = None  # of a GPU: the CPU that drives it

    def has(self, feature: str) -> bool:
        return f"+{feature}," in f"{self.features},"

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512bw") else 32 if self.has("avx2") else 16

    @property
    def has_masks(self) -> bool:
        """Whether a load or store can leave out any lanes, at little cost."""
        return self.vector_bytes == 64

    @property
    def has_fma(self) -> bool:
        return not self.is_x86 or self.has("fma")

    @property
    def converts_half(self) -> bool:
        """Whether one instruction converts between f16 and f32."""
        return not self.is_x86 or self.has("f16c")
