"""Products in the real ggml, against float64 on weights that the gguf package dequantises."""

import gguf
import numpy as np
import pytest

from tests.support.ggml import Graph, quantise
from tests.support.kernels import AVX2, TYPES, attached, needs_kernels

pytestmark = needs_kernels
each_type = pytest.mark.parametrize("kind", TYPES)

FLOAT_TYPES = ("F16", "BF16", "F32")
# Where a block keeps its half-precision scales.
HALVES = {"Q6_K": [208], "MXFP4": []} | {k: [0, 2] for k in ("Q4_1", "Q5_1", "Q4_K", "Q5_K")}


def block_of(kind):
    """Columns and bytes."""
    return gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]


def random_weights(luck, kind, *shape, byte=None):
    """The file's bytes, and their values. Any bits may occur, unless all bytes are `byte`."""
    if kind in FLOAT_TYPES:
        blocks = quantise(luck.normal(size=shape) * 10 ** luck.uniform(-6, 3, shape), kind)
    else:
        columns, size = block_of(kind)
        count = np.prod(shape) // columns
        blocks = luck.integers(0, 256, (count, size), np.uint8)
        if byte is not None:
            blocks[:] = byte
        for at in HALVES.get(kind, [0]):
            sizes = [1, -1, 0.01, 0, 6e-8, 65504] if byte is None else [1, -1]
            scales = luck.choice(sizes, count) * luck.uniform(0.5, 1, count)
            blocks[:, at : at + 2] = scales.astype(np.float16)[:, None].view(np.uint8)
        if kind == "MXFP4":
            blocks[:, 0] = luck.choice([0, 1, 2, 120, 127, 130], count)
        blocks = blocks.reshape(*shape[:-1], -1)
    return blocks, gguf.dequantize(blocks, gguf.GGMLQuantizationType[kind]).astype(np.float64)


def random_columns(luck, kind):
    return max(block_of(kind)[0], 32) * int(luck.integers(1, 4))


def random_inputs(luck, *shape):
    """Each 32 have a size of their own, with an outlier here and there."""
    blocks = luck.normal(size=(np.prod(shape) // 32, 32))
    blocks *= luck.choice([1, 1, 1, 0, 1e-6, 1e6], (len(blocks), 1))
    blocks *= np.where(luck.random(blocks.shape) < 0.01, 300, 1)
    return blocks.reshape(shape).astype(np.float32)


def rounded(inputs, kind):
    """Quantised weights meet inputs that are rounded to 255 levels in blocks of 32, or of 256."""
    if kind in FLOAT_TYPES:
        return inputs.astype(np.float64)
    blocks = inputs.reshape(-1, 256 if kind.endswith("_K") else 32)
    largest = np.abs(blocks).max(axis=1, keepdims=True)
    levels = np.rint(blocks * (np.float32(127) / np.where(largest > 0, largest, np.float32(1))))
    return (levels * largest.astype(np.float64) / 127).reshape(inputs.shape)


def assert_is_product(found, weights, inputs, kind):
    """Only float32's own rounding is allowed, measured against the largest weight in each 32."""
    inputs = rounded(inputs, kind)
    sizes = np.abs(weights).reshape(len(weights), -1, 32).max(axis=2).repeat(32, axis=1)
    allowed = 2e-6 * (np.abs(inputs) @ sizes.T) + 1e-30
    assert (np.abs(found - inputs @ weights.T) <= allowed).all()


def product(kernels, kind, blocks, inputs, threads=2):
    with Graph() as graph, kernels.profile() as profile:
        weights = graph.tensor(blocks, kind, kernels.weights_type)
        node = graph.op("mul_mat", weights, graph.tensor(inputs))
        found = graph.run(node, shape=(*inputs.shape[:-1], blocks.shape[-2]), threads=threads)
    assert profile.products == 1
    return found


@each_type
def test_a_product_of_any_shape_agrees_with_float64(kernels, kind):
    luck = np.random.default_rng(1)
    for tokens in (1, 2, 3, 4, 5, 6, 7, 13, 67):
        rows, columns = int(luck.choice([1, 7, 16, 33, 95, 517])), random_columns(luck, kind)
        blocks, weights = random_weights(luck, kind, rows, columns)
        inputs = random_inputs(luck, tokens, columns)
        assert_is_product(product(kernels, kind, blocks, inputs), weights, inputs, kind)


@pytest.mark.parametrize("kind", [kind for kind in TYPES if kind not in FLOAT_TYPES])
def test_the_largest_codes_and_inputs_overflow_no_sum(kernels, kind):
    luck = np.random.default_rng(2)
    inputs = np.float32([[1] * 256, [-1] * 256, [1, 1, -1, -1] * 64])
    for byte in (0x00, 0x77, 0x7F, 0x80, 0x88, 0xFF):
        blocks, weights = random_weights(luck, kind, 32, 256, byte=byte)
        assert_is_product(product(kernels, kind, blocks, inputs), weights, inputs, kind)


@each_type
def test_a_token_has_the_same_bits_at_any_width_on_any_threads_in_any_form(kernels, kind):
    luck = np.random.default_rng(3)
    blocks, _ = random_weights(luck, kind, 75, 512)
    inputs = random_inputs(luck, 20, 512)
    alone = np.concatenate([product(attached(AVX2), kind, blocks, row[None], 1) for row in inputs])
    for width, threads in ((1, 2), (2, 3), (3, 1), (4, 2), (5, 2), (6, 1), (20, 3)):
        found = product(kernels, kind, blocks, inputs[-width:], threads)
        assert found.tobytes() == alone[-width:].tobytes()


@pytest.mark.parametrize("kind", ["Q4_0", "Q6_K", "F16"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_an_input_that_is_no_number_spoils_its_own_token_only(kernels, kind, bad):
    luck = np.random.default_rng(4)
    blocks, _ = random_weights(luck, kind, 20, 256)
    inputs = random_inputs(luck, 3, 256)
    inputs[1, 77] = bad
    finite = np.isfinite(product(kernels, kind, blocks, inputs))
    assert finite[0].all() and not finite[1].any() and finite[2].all()


@each_type
@pytest.mark.parametrize("shared_input", [True, False])
def test_each_token_goes_through_its_own_experts(kernels, kind, shared_input):
    luck = np.random.default_rng(5)
    experts, used, tokens, rows, columns = 6, 2, 11, 37, random_columns(luck, kind)
    blocks, weights = random_weights(luck, kind, experts, rows, columns)
    inputs = random_inputs(luck, tokens, 1 if shared_input else used, columns)
    ids = np.int32([luck.permutation([0, 1, 3, 5])[:used] for _ in range(tokens)])
    ids[4, 1] = -1
    with Graph() as graph, kernels.profile() as profile:
        stack = graph.tensor(blocks, kind, kernels.weights_type)
        node = graph.op("mul_mat_id", stack, graph.tensor(inputs), graph.tensor(ids))
        found = graph.run(node, shape=(tokens, used, rows))
    assert profile.products == 1
    for (token, choice), expert in np.ndenumerate(ids):
        matrix, own = weights[expert] * (expert >= 0), inputs[token, 0 if shared_input else choice]
        assert_is_product(found[token, choice], matrix, own, kind)


def test_a_stack_of_matrices_is_shared_among_heads(kernels):
    luck = np.random.default_rng(6)
    blocks, weights = random_weights(luck, "Q8_0", 2, 21, 64)
    inputs = random_inputs(luck, 6, 5, 64)
    for head, found in enumerate(product(kernels, "Q8_0", blocks, inputs)):
        assert_is_product(found, weights[head // 3], inputs[head], "Q8_0")


@each_type
def test_packing_changes_no_weight(kernels, kind):
    luck = np.random.default_rng(7)
    blocks, _ = random_weights(luck, kind, 41, 512)
    ids, found = luck.permutation(41).astype(np.int32), []
    with Graph() as graph:
        for buffer_type in (None, kernels.weights_type):
            table = graph.tensor(blocks, kind, buffer_type)
            found.append(graph.run(graph.op("get_rows", table, graph.tensor(ids)), shape=(41, 512)))
        assert found[0].tobytes() == found[1].tobytes()
        assert (graph.read(table, np.empty_like(blocks)) == blocks).all()


@pytest.mark.parametrize("product_first", [True, False])
def test_an_operation_that_the_kernels_lack_sees_the_weights_as_in_the_file(kernels, product_first):
    luck = np.random.default_rng(8)
    blocks, weights = random_weights(luck, "F32", 19, 64)
    inputs = random_inputs(luck, 3, 64)
    with Graph() as graph:
        matrix = graph.tensor(blocks, "F32", kernels.weights_type)
        multiplied = graph.op("mul_mat", matrix, graph.tensor(inputs))
        copied = graph.op("cont", graph.op("transpose", matrix))
        nodes = (multiplied, copied) if product_first else (copied, multiplied)
        graph.run(*nodes, shape=(64, 19) if product_first else (3, 19))
        assert (graph.read(copied, np.empty((64, 19), np.float32)) == weights.T).all()
        assert_is_product(
            graph.read(multiplied, np.empty((3, 19), np.float32)), weights, inputs, "F32"
        )
