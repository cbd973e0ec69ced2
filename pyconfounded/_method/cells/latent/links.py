"""Which batches share enough for the gap between them to be read as a batch effect.

Two sorted types and one type in two runs both look like two clouds with a gap. So a gap outside the axes that vary
inside batches counts as technical on two grounds only. Either it is small beside the variation that both batches
show along one axis, so that distinct states are displaced alike. Or they share some variation, and the gap is spread
over the genes as evenly as differences in capture are, where a cell type stands out by its markers.
"""

import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from ...._numerics.linalg import principal_axes, product
from ...._numerics.pieces import by_columns
from ... import settings
from ..rows import Rows


def _scatter(
    within: Tensor, depth: Tensor, rows: Rows, noise: Tensor, generator: torch.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """Each batch's scatter along the leading axes, its number of samples, and the noise along those axes.

    Half of the samples choose the axes and the others measure them. Depth, which every cloud varies in, is taken out.
    """
    depth, held = rows.centred(depth), torch.arange(len(within), device=within.device)[:, None] % 2
    slopes = rows.cross(depth, within)[:, 0] / rows.sums(depth.square()).clamp_min(1e-12)
    chooser = slopes.index_select(0, rows.batch[::2]).mul_(-depth[::2]).add_(within[::2])
    axes = principal_axes(chooser, min(settings.RANK // 3, *chooser.shape), generator)
    points = within.new_zeros(len(within), axes.shape[1])
    points[1::2] = product(within[1::2], axes) - depth[1::2] * (slopes @ axes)[rows.batch[1::2]]
    return rows.cross(points, points), rows.sums(held.float())[:, 0], (noise @ axes.square()).mean()


def components(
    within: Tensor, means: Tensor, depth: Tensor, rows: Rows, axes: Tensor, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """A code per batch, common to those that are linked, and the most variance that it shares, over the noise.

    Linked batches are pooled, and then tried again.
    """
    sizes, points = rows.sizes(), product(within, axes)
    (noise,) = by_columns(
        lambda part, at: (part.addmm(points, axes[at].T, alpha=-1).square_().mean(0) + 1e-30,), within
    )
    scatter, counts, unit = _scatter(within, depth, rows, noise, generator)
    prior = len(scatter[0]) / 2  # samples' worth of the pooled covariance, so that a small batch has one
    pooled = scatter.sum(0) / counts.sum().clamp_min(1) + 1e-3 * unit * torch.eye(len(scatter[0]), device=within.device)
    outside, code = means - means @ axes @ axes.T, torch.arange(len(sizes), device=within.device)
    spread, inside = rows.cross(points, points), means @ axes
    most = torch.zeros_like(sizes)
    while (count := int(code.max()) + 1) > 1:
        member = torch.nn.functional.one_hot(code).T.float()
        size = member @ sizes
        centres = member * sizes @ outside / size[:, None]
        covariance = (torch.tensordot(member, scatter, 1) + prior * pooled) / (member @ counts + prior)[:, None, None]
        second = (
            torch.cdist(centres, centres)
            .fill_diagonal_(torch.inf)
            .topk(min(settings.LINK_TRIES, count - 1), largest=False)
            .indices
        )
        first, second = torch.arange(count, device=code.device).repeat_interleave(second.shape[1]), second.flatten()
        precision, gaps = torch.linalg.inv(covariance.double()), centres[first] - centres[second]
        shared = (
            2 / torch.linalg.eigvalsh(precision[first] + precision[second])[:, 0]
        )  # the harmonic mean's top variance
        allowed = (settings.LINK_GAP * (shared - settings.CLOUD_VARIANCE * unit)).maximum(shared)
        small = gaps.square().sum(1) - noise.sum() * (1 / size[first] + 1 / size[second]) < allowed
        squares = gaps.square() / (noise + settings.SPREAD_FLOOR * noise.mean())
        even = squares.square().mean(1) < settings.LINK_KURTOSIS * squares.mean(1).square()
        # Such a gap would move the clouds only so far along the axes, and they must overlap there.
        cloud = (torch.tensordot(member, spread, 1) + prior * spread.sum(0) / len(within)) / (size + prior)[
            :, None, None
        ]
        cloud = (cloud[first] + cloud[second]) / 2 + torch.diag_embed(gaps.square() @ axes.square() + 1e-3 * unit)
        apart = (middle := member * sizes @ inside / size[:, None])[first] - middle[second]
        overlap = (apart * torch.linalg.solve(cloud, apart)).sum(1) < settings.LINK_DISTANCE
        linked = small | (even & overlap & (shared > settings.LINK_VARIANCE * unit))
        most = most.maximum(((shared / unit).float() * linked).view(count, -1).amax(1)[code])
        pairs = torch.stack([first, second])[:, linked].cpu().numpy()
        if not pairs.size:
            break
        graph = coo_array(([1] * pairs.shape[1], tuple(pairs)), shape=(count, count))
        code = torch.as_tensor(connected_components(graph, directed=False)[1], device=code.device).long()[code]
    return code, most
