"""Time each pass against the limit that this machine sets, by operation.

python scripts/measure/yardstick.py [--model smollm2:q4_k_m] [--widths 1 4 8] [--long 0] [--compare]

A pass must read its weights and its cache once, and must do its multiplications. The limit of the
products is the longer of the two, at the machine's peak rates, and so is the limit of attention.
A pass's limit is the sum of both. The peaks are measured again beside each round of passes.
`--compare` also times llama.cpp's own routines. For dense models, on x86 Linux.
"""

import argparse
import ctypes
import random
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import gguf

from specchat.backends.llamacpp.kernels.bindings import Kernels
from specchat.backends.llamacpp.kernels.build import INSTRUCTION_SETS, compile_library
from specchat.backends.llamacpp.model import LlamaModel
from specchat.decoding.contracts import Context, Feed
from specchat.decoding.tokens import Tokens, as_tokens
from specchat.loading.pair import Pair
from specchat.machine import processor_name
from specchat.settings.options import LoadSettings

SHORT = 256
_FLOAT_TYPES = {"F32", "F16", "BF16"}
_READ_BYTES = 1 << 30  # Far more than any cache holds.
_WAYS_TO_READ = (
    (1, 0),
    (1, 1024),
    (1, 4096),
    (2, 1024),
    (4, 0),
)  # Streams, and bytes of prefetching.


@dataclass(frozen=True)
class Peaks:
    """Each for one second."""

    read_bytes: float
    byte_products: float
    float_products: float


class Machine:
    def __init__(self, kernels: Kernels, threads: int) -> None:
        flags = next(form.flags for form in INSTRUCTION_SETS if form.name == kernels.form)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "yardstick.so")
            compile_library(path, flags, [Path(__file__).with_suffix(".cpp")])
            self._native, self._threads = ctypes.CDLL(str(path)), threads
        for name in ("bytes", "byte_products", "float_products"):
            getattr(self._native, f"{name}_a_second").restype = ctypes.c_double
        self._native.allocate.restype = ctypes.c_void_p
        size = ctypes.c_size_t(_READ_BYTES)
        self._memory = ctypes.c_void_p(self._native.allocate(size)), size

    def peaks(self) -> Peaks:
        native, threads = self._native, self._threads
        return Peaks(
            max(native.bytes_a_second(*self._memory, threads, *way) for way in _WAYS_TO_READ),
            native.byte_products_a_second(threads),
            native.float_products_a_second(threads),
        )


@dataclass(frozen=True)
class Pass:
    tokens: int
    after: int
    rows: int
    """Of logits. A chunk of a prompt needs none."""

    @property
    def label(self) -> str:
        return f"{self.tokens}{'' if self.rows else ' of a prompt'}, after {self.after}"

    def seconds(self, context: Context, text: Tokens) -> float:
        started = time.perf_counter()
        context.score([Feed(text[: self.after + self.tokens], rows=self.rows)])
        took = time.perf_counter() - started
        context.score([Feed(text[: self.after], rows=0)])
        return took


class Work:
    """What a model's passes cannot avoid."""

    def __init__(self, path: Path) -> None:
        tensors = {t.name: t for t in gguf.GGUFReader(path).tensors if len(t.shape) == 2}
        self._head = tensors.get("output.weight", tensors["token_embd.weight"])
        self._layers = [tensor for name, tensor in tensors.items() if name.startswith("blk.")]
        self._last_ffn = f"blk.{max(int(t.name.split('.')[1]) for t in self._layers)}.ffn_"

        def outputs(part: str) -> int:
            return sum(int(t.shape[1]) for t in self._layers if f".attn_{part}." in t.name)

        self._cell_bytes = 2 * (outputs("k") + outputs("v"))
        self._cell_products = 2 * outputs("q")

    def limits(self, job: Pass, peaks: Peaks) -> tuple[float, float]:
        """Seconds for the products, and for attention."""
        # After its attention, the last layer serves only the tokens that need logits.
        uses = [
            (tensor, job.rows if tensor.name.startswith(self._last_ffn) else job.tokens)
            for tensor in self._layers
        ]
        uses = [(tensor, tokens) for tensor, tokens in (*uses, (self._head, job.rows)) if tokens]
        reading = sum(int(tensor.n_bytes) for tensor, _ in uses) / peaks.read_bytes
        multiplying = sum(
            int(t.n_elements)
            * tokens
            / (peaks.float_products if t.tensor_type.name in _FLOAT_TYPES else peaks.byte_products)
            for t, tokens in uses
        )
        pairs = job.tokens * (job.after + (job.tokens + 1) / 2)
        return max(reading, multiplying), max(
            (job.after + job.tokens) * self._cell_bytes / peaks.read_bytes,
            pairs * self._cell_products / peaks.float_products,
        )


def measure(pair: Pair, jobs: list[Pass], turns: int, compare: bool) -> None:
    model, placement = pair.target, pair.weights.placement
    if not (isinstance(model, LlamaModel) and model.kernels):
        raise SystemExit(f"The kernels are not in use: {model.setup}.")
    machine, work = Machine(model.kernels, placement.threads), Work(pair.weights.path)
    size = max(job.after + job.tokens for job in jobs)
    text = as_tokens(random.Random(0).choices(range(len(pair.tokenizer.pieces)), k=size))
    models = [model]
    if compare:
        models.append(LlamaModel(pair.weights.path, replace(placement, own_kernels=False)))
    contexts = {after: [m.open(size) for m in models] for after in {job.after for job in jobs}}
    for after, opened in contexts.items():
        for context in opened:
            context.score([Feed(text[:after], rows=0)])

    all_peaks: list[Peaks] = []
    samples: dict[Pass, list[list[float]]] = defaultdict(list)
    for _ in range(turns):
        all_peaks.append(peaks := machine.peaks())
        for job in jobs:
            ours, *theirs = contexts[job.after]
            with model.kernels.profile() as spent:
                took = job.seconds(ours, text)
            parts, limits = [spent.layers, spent.head, spent.attention], work.limits(job, peaks)
            times = [1e3 * seconds for seconds in (took, *parts, took - sum(parts), *limits)]
            ratios = [took / sum(limits), *(job.seconds(other, text) / took for other in theirs)]
            samples[job].append(times + ratios)

    print(f"{pair.weights.name} ({model.setup}), on {processor_name()}. Medians of {turns}.")
    read, in_bytes, in_floats = (
        median(getattr(peaks, name) for peaks in all_peaks) / 1e9 for name in vars(all_peaks[0])
    )
    print(
        f"{read:.1f} GB/s; {in_bytes:.0f} G products a second in bytes, {in_floats:.0f} in floats"
    )
    columns = ["Tokens", "ms", "Layers", "Head", "Attention", "The rest", "Products' limit"]
    columns += ["Attention's limit", "Pass ÷ limit", *["llama.cpp's ÷ ours"] * compare]
    print(f"| {' | '.join(columns)} |\n|---{'|---:' * (len(columns) - 1)}|")
    for job, rows in samples.items():
        cells = [median(column) for column in zip(*rows, strict=True)]
        shown = [*(f"{ms:.1f}" for ms in cells[:7]), *(f"{ratio:.2f}×" for ratio in cells[7:])]
        print(f"| {job.label} | {' | '.join(shown)} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--model", default="smollm2")
    parser.add_argument("--widths", type=int, nargs="+", default=[1, 2, 4, 8, 16, 32])
    parser.add_argument("--long", type=int, default=2000, help="A long context, or 0 for none.")
    parser.add_argument("--turns", type=int, default=9)
    parser.add_argument("--compare", action="store_true")
    options = parser.parse_args()
    with Pair(LoadSettings(options.model, "none", backend="llamacpp", ctx_size=512)) as pair:
        jobs = [Pass(width, SHORT, width) for width in options.widths]
        jobs += [Pass(width, options.long, width) for width in (1, 8) if options.long]
        jobs.append(Pass(pair.context.prefill_chunk, SHORT, 0))
        measure(pair, jobs, options.turns, options.compare)


if __name__ == "__main__":
    main()
