"""Random draws keyed on the seed, a row's content and the gene, so that order and chunking change nothing.

All arithmetic is on wrapping integers, which gives the same bits on every device.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from .layout import DENSE, Layout, Stored
from .pieces import by_rows, is_positive

FACTORS = 0x2C1B3C6D, 0x297A2D39


def mixed(bits: Tensor) -> Tensor:
    for factor in (0x7FEB352D, 0x446CA68B):
        bits = (bits >> 16).bitwise_and_(0xFFFF).bitwise_xor_(bits).mul_(factor)
    return bits


def gene_keys(genes: int, seed: int, device: torch.device) -> Tensor:
    salt = mixed(torch.tensor(seed % 2**31, dtype=torch.int32, device=device))
    return mixed(torch.arange(1, genes + 1, dtype=torch.int32, device=device) + salt)


def row_keys(values: Tensor, layout: Layout = DENSE) -> Tensor:
    """A 64-bit hash of each row, as a sum over its genes. Adding zero makes -0.0 hash as 0.0."""

    def hashed(part: Tensor, genes: Tensor) -> Tensor:
        return mixed(part.nan_to_num(nan=-1.0).add_(0.0).view(torch.int32).bitwise_xor_(genes))

    if isinstance(layout, Stored):
        genes = gene_keys(layout.genes, 0, values.device)
        of_zeros = mixed(genes).long()
        sums = pad((hashed(values, layout.of_genes(genes)) - layout.of_genes(of_zeros)).cumsum(0), (1, 0))
        return sums[layout.starts].diff() + of_zeros.sum()
    genes = gene_keys(values.shape[1], 0, values.device)
    return by_rows(lambda part: hashed(part, genes).sum(1, dtype=torch.int64), values)


def detection_keys(values: Tensor) -> Tensor:
    """The 32 bits of `row_keys(values > 0)` that draws use. That hash is a sum over genes, so it is linear in them."""
    genes = gene_keys(values.shape[1], 0, values.device)
    absent, present = mixed(genes), mixed(genes ^ values.new_ones(1).view(torch.int32))
    sums = by_rows(lambda part: is_positive(part).int().mul_(present - absent).sum(1, dtype=torch.int32), values)
    return (sums + absent.sum().int()).long()


def uniform(rows: Tensor, genes: Tensor, layout: Layout = DENSE) -> Tensor:
    """A draw from [0, 1) for each pair of a row key and a gene key."""
    bits = (layout.of_rows(mixed(rows.int())) ^ layout.of_genes(genes)).mul_(FACTORS[0])
    bits = bits.bitwise_xor_(bits >> 15).mul_(FACTORS[1])
    return bits.bitwise_right_shift_(8).float().mul_(2.0**-24).add_(0.5)
