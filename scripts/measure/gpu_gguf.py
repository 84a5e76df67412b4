"""Measure llama.cpp on a GPU, on the models of `seeded.py`, beside any llama-server on the PATH."""

import argparse
import contextlib
import shutil
import tempfile
from functools import cache, partial
from pathlib import Path
from typing import Any

import contenders
import gguf
import numpy as np
import peers
import seeded
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

from specchat.settings.options import LoadSettings

SERVER_SETTINGS = ("plain", "model 3", "model 7, p 0.4", "model 16, p 0.75")


@cache
def noise(rows: int, columns: int, kind: Type, scale: float) -> NDArray[np.uint8]:
    """Random blocks of Q4_K or Q8_0, with a mean of nothing and values of up to about `scale`."""
    block, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(0).integers(0, 256, (rows * columns // block, size), np.uint8)
    if kind == Type.Q4_K:  # A scale and a minimum, and then a factor of 63 for each span.
        blocks[:, :4] = np.array([scale / 500, 7.5 * scale / 500], np.float16).view(np.uint8)
        blocks[:, 4:16] = 255
    else:
        blocks[:, :2] = np.array([scale / 128], np.float16).view(np.uint8)
    return blocks.reshape(rows, -1)


def write_model(path: Path, shape: seeded.Shape, table: seeded.Table, kind: Type) -> str:
    """The layers are of the type `kind`. The embeddings and the output are Q8_0."""
    layers, width, wide, heads, shared_heads, vocabulary = shape
    writer, size = gguf.GGUFWriter(path, "qwen2"), len(table)
    writer.add_block_count(layers)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(wide)
    writer.add_head_count(heads)
    writer.add_head_count_kv(shared_heads)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_context_length(32768)
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{kind.name}".replace("_K", "_K_S")])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    spelled = gguf.vocab.bytes_to_unicode()
    words = (f"t{n}" + spelled[10] * (n % seeded.LINE == 0) for n in range(vocabulary - 256))
    writer.add_token_list([*words, *spelled.values()])
    writer.add_token_merges(["t 1"])
    writer.add_bos_token_id(vocabulary - 257)
    writer.add_eos_token_id(vocabulary - 257)

    def add(name: str, blocks: Any, kind: Type) -> None:
        writer.add_tensor(f"{name}.weight", blocks, raw_dtype=kind)

    for name, first in (
        ("token_embd", width**0.5 * np.eye(size, width)),
        ("output", np.pad(table / width**0.5, ((0, 0), (0, width - size)))),
    ):
        blocks = noise(vocabulary, width, Type.Q8_0, 0.03).copy()
        blocks[:size] = gguf.quantize(first.astype(np.float32), Type.Q8_0)
        add(name, blocks, Type.Q8_0)
    add("output_norm", np.ones(width, np.float32), Type.F32)
    keys = width // heads * shared_heads
    matrices = dict.fromkeys(("attn_q", "attn_output"), (width, width))
    matrices |= dict.fromkeys(("attn_k", "attn_v"), (keys, width))
    matrices |= {"ffn_gate": (wide, width), "ffn_up": (wide, width), "ffn_down": (width, wide)}
    for layer in range(layers):
        for name, (rows, columns) in matrices.items():
            add(f"blk.{layer}.{name}", noise(rows, columns, kind, 5e-4), kind)
            if name in ("attn_q", "attn_k", "attn_v"):
                writer.add_tensor(f"blk.{layer}.{name}.bias", np.zeros(rows, np.float32))
        for name in ("attn_norm", "ffn_norm"):
            add(f"blk.{layer}.{name}", np.ones(width, np.float32), Type.F32)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return str(path)


def write_pair(folder: Path, given: argparse.Namespace) -> tuple[str, str]:
    shapes = seeded.TINY if given.rehearse else seeded.REAL
    tables = seeded.tables(shapes[1].hidden_size, given.acceptance)
    return (
        write_model(folder / "target.gguf", shapes[0], tables[0], Type.Q4_K),
        write_model(folder / "draft.gguf", shapes[1], tables[1], Type.Q8_0),
    )


def benchmark(target: str, draft: str, given: argparse.Namespace) -> None:
    size = (seeded.TINY if given.rehearse else seeded.REAL)[1].hidden_size
    with contextlib.ExitStack() as stack:
        settings = LoadSettings(target, draft, ctx_size=seeded.CONTEXT)
        llm = stack.enter_context(contenders.loaded(settings))
        print(contenders.pair_of(llm).target.setup)
        field: dict[str, contenders.Contender] = {
            peers.NONE: contenders.beside(llm, "none"),
            peers.AUTO: partial(contenders.from_llm, llm),
        }
        for name in SERVER_SETTINGS if shutil.which("llama-server") else ():
            flags = peers.SERVER_SETTINGS[name]
            command = peers.server_command(target, draft, flags, seeded.CONTEXT, 1)
            server = stack.enter_context(contenders.serving(command))
            field[f"llama-server {name}"] = partial(contenders.llama_server, server)
        turns: list[dict[str, contenders.Timing]] = [{} for _ in range(seeded.TURNS)]
        for turn, found in enumerate(turns):
            request = seeded.request(turn, size, given)
            for name, contender in field.items():  # A GPU works on while a process is stopped.
                found |= contenders.race({name: contender}, request)
        seeded.report_rates(turns)
        seeded.report_round(contenders.engine_of(llm), request)
        for width in (1, 2, 3, 4, 5, 6, 8, 9, 12, 16, 32):
            steady, changed = (
                1e3 * seeded.pass_seconds(contenders.pair_of(llm).context, widths, given.temp)
                for widths in ([width], [width, 48])
            )
            print(f"target pass of {width}: {steady:.2f} ms; after another width, {changed:.2f}")


if __name__ == "__main__":
    asked = seeded.options(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        benchmark(*write_pair(Path(scratch), asked), asked)
