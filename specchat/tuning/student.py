"""The draft while it learns. This is the only part of tuning that uses PyTorch."""

import contextlib
import copy
import ctypes
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
import transformers
from numpy.typing import NDArray
from torch.nn.functional import embedding_bag

from specchat.backends.placement import Placement
from specchat.backends.pytorch.devices import out_of_memory_as_error, pick_device, pick_dtype
from specchat.decoding.tokens import Tokens
from specchat.drafters.grafted import Graft
from specchat.errors import UserError, first_line
from specchat.models.weights.folder import SINGLE
from specchat.storage.atomic import replacing, write_bytes
from specchat.tuning.examples import Example
from specchat.tuning.lessons import Lesson

_RATE, _WARM_UP_STEPS = 2.5e-4, 8
_HEAD_EPSILON = 1e-5  # Or Adam would move a rare token's row as far as a common one's.
_TEMP = 0.7  # Both sides are compared at a usual temperature.
# The overlap of the two distributions is what gets a first guess accepted. Some cross-entropy
# keeps the second choices good.
_CROSS_ENTROPY = 0.2
_FIRST_PIECE = 0.7  # Its weight in a new token's row of the head, against the mean of all pieces.
_PADDED_TO = 32  # Tokens. A processor's routines are compiled anew for each length.


class Student:
    def __init__(self, folder: Path, graft: Graft, placement: Placement) -> None:
        """`folder` has the weights to start from."""
        torch.set_num_threads(placement.threads)
        transformers.logging.disable_progress_bar()
        _keep_freed_memory()
        self._graft, self._device = graft, pick_device(placement.device)
        attention = "eager" if self._device.type == "cpu" else "sdpa"
        try:
            model: Any = transformers.AutoModelForCausalLM.from_pretrained(
                folder, dtype=torch.float32, attn_implementation=attention, use_kernels=False
            )
        except (OSError, ValueError, safetensors.SafetensorError) as error:
            raise UserError(
                f"Cannot read {folder}: {first_line(error)}. Delete it, and tune again."
            ) from None
        self._rows = np.full(len(graft.pieces), -1, np.int32)  # Of the head, by the target's ids.
        self._rows[graft.written] = np.arange(len(graft.written))
        self._head = model.get_output_embeddings()
        self._head.weight = torch.nn.Parameter(self._head.weight.detach().clone())
        model.config.tie_word_embeddings = False
        model.get_input_embeddings().requires_grad_(False)
        self._model = model.to(self._device)
        # Small steps need float32 to add up, and products are twice as fast in bfloat16.
        halved = pick_dtype(Placement(placement.threads, placement.device)) == torch.bfloat16
        self._working = copy.deepcopy(model).bfloat16() if halved else model
        both = zip(model.parameters(), self._working.parameters(), strict=True)
        self._copies = [pair for pair in both if halved and pair[0].requires_grad]
        layers = [weight for weight in model.base_model.parameters() if weight.requires_grad]
        groups: list[Any] = [
            {"params": layers},
            {"params": self._head.weight, "eps": _HEAD_EPSILON},
        ]
        self._optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0, fused=True)
        self._steps = 0

    @torch.no_grad()
    def start_head(self, log_shares: NDArray[np.float32], sample: Tokens) -> None:
        """Make each token's row from those of its pieces. `sample` is of the target's text."""
        pieces, sizes = map(self._tensor, self._graft.read(self._graft.written))
        firsts, head = sizes.cumsum(0) - sizes, self._head.weight
        # The head has no bias. In its place is a row whose product with any state is about 1.
        states = self._model.base_model(self._tensor(self._graft.read(sample)[0])[None])[0][0, 1:]
        gram = (states.T @ states / len(states)).cpu()
        ridge = gram.diag().mean() * torch.eye(len(gram))
        one = torch.linalg.solve(gram + ridge, states.mean(0).cpu())
        bias = torch.outer(torch.from_numpy(log_shares), one).to(self._device)
        rows = embedding_bag(pieces, head, firsts).lerp(head[pieces[firsts]], _FIRST_PIECE)
        head[: len(rows)] = rows + bias
        self._update_copies()

    def learn(self, lesson: Lesson, pace: float) -> None:
        """One step, at `pace` times the full learning rate."""
        places = sum(len(example.likeliest) for example, _ in lesson)
        with out_of_memory_as_error():
            for example, start in lesson:
                torch.autograd.backward(self._loss(example, start) / places)
            for weight, working in self._copies:
                weight.grad = torch.empty_like(weight) if weight.grad is None else weight.grad
                weight.grad.copy_(working.grad)
            torch.nn.utils.clip_grad_norm_(self._model.parameters(), 1)
            self._steps += 1
            for group in self._optimiser.param_groups:
                group["lr"] = _RATE * pace * min(self._steps / _WARM_UP_STEPS, 1)
            self._optimiser.step()
        self._working.zero_grad()
        self._update_copies()

    def save(self, folder: Path, base: Path) -> None:
        """As a transformers folder, with the tokenizer's files from `base`. Weights come last."""
        for path in base.glob("*.json"):
            if "token" in path.name:
                write_bytes(folder / path.name, path.read_bytes())
        write_bytes(folder / "config.json", self._model.config.to_json_string(False).encode())
        weights = {name: w.detach().half().cpu() for name, w in self._model.named_parameters()}
        with replacing(folder / SINGLE) as scratch:
            safetensors.torch.save_file(weights, scratch, {"format": "pt"})

    def _loss(self, example: Example, start: int) -> torch.Tensor:
        tokens, counts = self._graft.read(example.tokens[start:-1])
        places = counts.cumsum()[example.origin - start - 1 :] - 1
        read, scored = (
            self._tensor(np.pad(x, (0, -len(x) % _PADDED_TO))) for x in (tokens, places)
        )
        states = self._working.base_model(read[None], use_cache=False)[0][0, scored]
        logits = self._working.get_output_embeddings()(states / _TEMP)[: len(places)]
        own = self._tensor(self._rows[example.likeliest])
        given = logits.float().log_softmax(1).gather(1, own.clamp(min=0))
        odds = torch.from_numpy(example.logprobs).float().to(self._device) / _TEMP
        wanted = odds.softmax(1) * (own >= 0)
        fit: torch.Tensor = torch.minimum(wanted, given.exp()) + _CROSS_ENTROPY * wanted * given
        return -fit.sum()

    @torch.no_grad()
    def _update_copies(self) -> None:
        for weight, working in self._copies:
            working.copy_(weight)

    def _tensor(self, ids: Tokens) -> torch.Tensor:
        return torch.from_numpy(ids).long().to(self._device)


def _keep_freed_memory() -> None:
    """glibc would give each large tensor back to the system, and fault it in again in each step."""
    trim_threshold, mmap_threshold = -1, -3
    with contextlib.suppress(OSError, AttributeError):
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL("libc.so.6").mallopt(option, 1 << 30)
