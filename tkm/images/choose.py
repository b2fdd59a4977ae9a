"""Picks the variants of an image that fit a host."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tkm._errors import TkmError
from tkm.caches.kinds import KINDS
from tkm.caches.targets import Gpu, misfit, same_product
from tkm.images.model import Variant


class NoFit(TkmError):
    reason = "Incompatible"


class AmbiguousGpu(NoFit):
    reason = "AmbiguousGPU"


class NoSuchTree(TkmError):
    reason = "TreeNotFound"


@dataclass(frozen=True)
class Host:
    gpus: tuple[Gpu, ...]
    """Each kind once."""
    cpu: str

    def misfit(self, variant: Variant, gpu: Gpu | None) -> str | None:
        return misfit(variant.target, gpu, self.cpu, variant.tree.cuda_major)

    def best(self, variants: Iterable[Variant], gpu: Gpu | None) -> Variant | None:
        """The most specific fit. A product that cannot be checked is a worse bet than none."""

        def specificity(variant: Variant) -> tuple[bool, int, bool]:
            target = variant.target
            product = 0 if not target.product else 1 if gpu and gpu.product else -1
            return target.backend != "cpu", product, target.cpu_arch is not None

        return max((each for each in variants if self.misfit(each, gpu) is None), key=specificity, default=None)

    def lacks_gpu_for(self, variants: Iterable[Variant]) -> bool:
        return not self.gpus and self.best(variants, None) is None

    def wanted(self, variants: Sequence[Variant]) -> list[Variant]:
        """For each tree and each GPU, the best variant."""
        picks = (
            self.best(of_tree(variants, name), gpu)
            for name in dict.fromkeys(variant.tree.name for variant in variants)
            for gpu in self.gpus or (None,)
        )
        return [pick for pick in dict.fromkeys(picks) if pick is not None]

    def why_none_fits(self, variants: Iterable[Variant]) -> str:
        reasons = dict.fromkeys(self.misfit(variant, gpu) for variant in variants for gpu in self.gpus or (None,))
        return "; ".join(filter(None, list(reasons)[:6]))

    def choose(self, variants: Sequence[Variant], tree: str | None) -> list[Variant]:
        """The variants that together make one directory for `tree`."""
        candidates = of_tree(variants, tree)
        picks = dict.fromkeys(self.best(candidates, gpu) for gpu in self.gpus or (None,))
        fitting = [pick for pick in picks if pick is not None]
        if not fitting:
            raise NoFit(self.why_none_fits(candidates))
        # Two GPUs can give one directory name to different content, so one's tree is unsafe on the other.
        if len(picks) > 1 and not all(KINDS[pick.tree.kind].mergeable for pick in fitting):
            gpus = " and ".join(map(str, self.gpus))
            raise AmbiguousGpu(
                f"the tree {fitting[0].tree.name} is for one kind of GPU, and there are {gpus}: "
                "name one with the pod's annotation tkm.io/gpu, or with --gpu"
            )
        return list({(pick.layers, pick.prefix): pick for pick in fitting}.values())  # mcv's targets share layers

    def narrowed(self, named: Gpu) -> "Host":
        """For a pod that says which of the host's GPUs it will have. It may know the product better."""
        gpus = tuple(
            replace(gpu, product=gpu.product or named.product)
            for gpu in self.gpus
            if (gpu.backend, gpu.arch) == (named.backend, named.arch)
            and not (gpu.product and named.product and not same_product(gpu.product, named.product))
        )
        if not gpus:
            raise NoFit(
                f"the pod names the GPU {named}, and the node has {' and '.join(map(str, self.gpus)) or 'none'}"
            )
        return Host(gpus, self.cpu)


def of_tree(variants: Sequence[Variant], tree: str | None) -> list[Variant]:
    """`tree` may be None if there is only one."""
    names = sorted({variant.tree.name for variant in variants})
    if tree is None and len(names) > 1:
        raise NoSuchTree(f"the image holds several trees, so name one of: {', '.join(names)}")
    if tree is not None and tree not in names:
        raise NoSuchTree(f"the image holds no tree {tree!r}, only: {', '.join(names)}")
    return [variant for variant in variants if tree in (None, variant.tree.name)]
