"""Where a fit runs."""

import torch


def resolve_device(device: str, needed: int = 0) -> torch.device:
    """Return the device of a name. "auto" is the GPU if there is one with `needed` bytes free."""
    if device == "auto":
        fits = torch.cuda.is_available() and needed <= torch.cuda.mem_get_info()[0]
        return torch.device("cuda" if fits else "cpu")
    if str(device).split(":")[0] not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'auto', 'cpu' or 'cuda'; got {device!r}.")
    if str(device).startswith("cuda") and not torch.cuda.is_available():
        raise ValueError("device='cuda' needs a GPU and a CUDA build of torch. Use device='auto' or 'cpu'.")
    if str(device).startswith("cuda") and needed > (free := torch.cuda.mem_get_info(device)[0]):
        raise MemoryError(
            f"This fit needs about {needed / 1e9:.3g} GB on the GPU, and {free / 1e9:.3g} GB are free. "
            "Use device='cpu', fewer `chains` or a larger `voxel_mm`."
        )
    return torch.device(device)
