"""Choose where torch works."""

import torch


def choose_device(asked: str | torch.device | None) -> torch.device:
    if asked is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = str(asked).partition(":")
    if kind == "cpu" or (kind == "cuda" and (index or "0") in map(str, range(torch.cuda.device_count()))):
        return torch.device(asked)
    raise ValueError(f'torch has no device {str(asked)!r} that Confounded can use here. Use "cpu", or leave it out.')
