"""Where a matrix is cut into blocks of rows or columns. This only schedules work: no statistic depends on a cut."""

from itertools import pairwise

TILE = 256  # the most rows of a product
PLACED_ROWS = 4 * TILE  # cells whose states are aligned at a time
STRIP = 64, 256  # the fewest and the most columns at a time; products of fewer run at well under the CPU's speed

# Values in a block
PIECE_VALUES = 2**19  # stays in a CPU's cache
STORED_VALUES = 2**21  # of a sparse matrix; each has its gene and its row beside it
BLOCK_VALUES = 2**22  # is cheap to copy
STREAM_VALUES = 2**24  # is worth a read from disk; only stored values count
GPU_VALUES = 2**27
GPU_BYTES_PER_VALUE = 96  # with its intermediates
FEWEST_TILES = 4  # in a block that is corrected, so that few rows are padding


def cut(stop: int, size: int, *, start: int = 0) -> list[slice]:
    """Consecutive blocks of at most `size`."""
    edges = [*range(start, stop, max(size, 1)), stop]
    return [slice(first, last) for first, last in pairwise(edges)]


def row_blocks(shape: tuple[int, ...], values: int | None = None) -> list[slice]:
    return cut(shape[0], (values or BLOCK_VALUES) // max(shape[1], 1))


def column_blocks(shape: tuple[int, ...]) -> list[slice]:
    """For a sum over columns, of which each block gives a part."""
    return cut(shape[1], max(BLOCK_VALUES // shape[0], STRIP[0]))


def column_strips(shape: tuple[int, ...]) -> list[slice]:
    """For work on each column. A matrix of a few rows gets wider strips."""
    width = 4 * PIECE_VALUES // shape[0] // 32 * 32
    width = min(max(width, STRIP[0]), STRIP[1])
    return cut(shape[1], max(width, PIECE_VALUES // 8 // shape[0]))


def stream_rows(shape: tuple[int, ...], stored: int) -> int:
    """Rows to read at a time. A correction fills some zeros, so even an empty row is given room."""
    return STREAM_VALUES * shape[0] // max(stored, shape[0] * shape[1] // 50, 1)


def tile_rows(columns: int) -> int:
    """Rows of a product whose shape must not vary."""
    return min(max(BLOCK_VALUES // max(columns, 1), 1), TILE)


def cpu_rows(columns: int) -> int:
    """Rows that one core corrects at a time."""
    tile = tile_rows(columns)
    return max(BLOCK_VALUES // columns // tile, FEWEST_TILES) * tile


def stored_rows(shape: tuple[int, ...], stored: int, values: int | None = None) -> int:
    """Rows of a sparse matrix at a time. Even an empty row has a state, which is given room."""
    return (values or STORED_VALUES) * shape[0] // max(stored, STRIP[0] * shape[0]) + 1


def gpu_values(free_bytes: int) -> int:
    return max(min(free_bytes // GPU_BYTES_PER_VALUE, GPU_VALUES), 1)
