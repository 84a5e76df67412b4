"""A model's vision encoder, run by llama.cpp's `mtmd`."""

import ctypes
import hashlib
import weakref
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import llama_cpp as llama
import numpy as np
from llama_cpp import mtmd_cpp as mtmd

from specchat.backends.llamacpp.library import LOG_CALLBACK, failure_reason
from specchat.decoding.images import part_ids
from specchat.decoding.tokens import Logits, Tokens
from specchat.errors import UserError
from specchat.storage.cache import file_identity
from specchat.storage.images import decoded_image

_REMEMBERED = 16  # Pictures.
_NARROWEST = 16  # Pixels. mtmd's resizing needs a few.


class _Part:
    """It has its pixels until it is encoded, and then only its shape and its embeddings."""

    def __init__(self, chunk: int) -> None:
        self.embeddings: Logits | None = None
        self.hold(mtmd.mtmd_input_chunk_copy(chunk))

    def hold(self, chunk: int) -> None:
        self.chunk, self.free = chunk, weakref.finalize(self, mtmd.mtmd_input_chunk_free, chunk)


@dataclass
class _Picture:
    ids: list[int] = field(default_factory=list)
    parts: list[_Part] = field(default_factory=list)


class LlamaProjector:
    def __init__(
        self, path: Path, model: llama.llama_model_p, threads: int, on_gpu: bool, most: int | None
    ) -> None:
        """`most` limits the cells of a part, where the encoder has a choice."""
        mtmd.mtmd_helper_log_set(LOG_CALLBACK, ctypes.c_void_p())
        params = mtmd.mtmd_context_params_default()
        params.use_gpu, params.n_threads, params.print_timings = on_gpu, threads, False
        params.warmup, params.image_max_tokens = False, most or params.image_max_tokens
        self._handle = mtmd.mtmd_init_from_file(bytes(path), model, params)
        if not self._handle:
            raise UserError(
                f"llama.cpp cannot use the projector {path}: {failure_reason()}. "
                "Name this model's own with --mmproj."
            )
        self._width, self._identity = llama.llama_model_n_embd_inp(model), file_identity(path)
        self._parts = weakref.WeakValueDictionary[bytes, _Part]()
        self._remembered = lru_cache(_REMEMBERED)(self._prepare)

    def picture(self, data: bytes) -> _Picture:
        return self._remembered(data)

    def forget(self) -> None:
        self._remembered.cache_clear()

    def close(self) -> None:
        self.forget()
        mtmd.mtmd_free(self._handle)

    def read(self, context: int, cells: Tokens, slot: int, position: int, widest: int) -> None:
        """Append one part to a sequence, in passes of `widest` cells at most."""
        part = self._parts[cells.tobytes()]
        if len(cells) > widest and mtmd.mtmd_decode_use_non_causal(self._handle, part.chunk):
            raise UserError("This model must read more of an image at once than a pass holds.")
        embeddings = self._encoded(part, len(cells)).ctypes.data_as(ctypes.POINTER(ctypes.c_float))
        place = position, slot, widest, ctypes.pointer(llama.llama_pos())
        no_callback = mtmd.mtmd_helper_post_decode_callback(), None
        if mtmd.mtmd_helper_decode_image_chunk(
            self._handle, context, part.chunk, embeddings, *place, *no_callback
        ):
            raise _failed("read")

    def _encoded(self, part: _Part, cells: int) -> Logits:
        if part.embeddings is None:
            if mtmd.mtmd_encode_chunk(self._handle, part.chunk):
                raise _failed("encode")
            output = mtmd.mtmd_get_output_embd(self._handle)
            part.embeddings = np.ctypeslib.as_array(output, (cells, self._width)).copy()
            free_pixels = part.free
            part.hold(mtmd.mtmd_input_chunk_get_placeholder(part.chunk))
            free_pixels()
        return part.embeddings

    def _prepare(self, data: bytes) -> _Picture:
        image = decoded_image(data)
        if min(image.size) < _NARROWEST:
            image = image.resize((max(image.width, _NARROWEST), max(image.height, _NARROWEST)))
        pixels = np.frombuffer(image.tobytes(), np.uint8)
        bitmap = mtmd.mtmd_bitmap_init(
            *image.size, pixels.ctypes.data_as(ctypes.POINTER(ctypes.c_uint8))
        )
        chunks, marker = mtmd.mtmd_input_chunks_init(), mtmd.mtmd_default_marker()
        try:
            text = mtmd.mtmd_input_text(marker, len(marker), False, True)
            bitmaps = (mtmd.mtmd_bitmap_p_ctypes * 1)(bitmap)
            if mtmd.mtmd_tokenize(self._handle, chunks, ctypes.pointer(text), bitmaps, 1):
                raise _failed("prepare")
            picture, digest = _Picture(), hashlib.sha256(self._identity.encode() + data).digest()
            for number in range(mtmd.mtmd_input_chunks_size(chunks)):
                self._add(
                    picture, mtmd.mtmd_input_chunks_get(chunks, number), b"%b%d" % (digest, number)
                )
            return picture
        finally:
            mtmd.mtmd_input_chunks_free(chunks)
            mtmd.mtmd_bitmap_free(bitmap)

    def _add(self, picture: _Picture, chunk: int, digest: bytes) -> None:
        count = mtmd.mtmd_input_chunk_get_n_tokens(chunk)
        if mtmd.mtmd_input_chunk_get_type(chunk) == mtmd.MTMD_INPUT_CHUNK_TYPE_TEXT:
            size = ctypes.pointer(ctypes.c_size_t())
            if min(markers := mtmd.mtmd_input_chunk_get_tokens_text(chunk, size)[:count]) < 0:
                raise UserError("The projector is another model's. Name this one's with --mmproj.")
            picture.ids += markers
        else:
            ids = part_ids(digest, count, mtmd.mtmd_input_chunk_get_n_pos(chunk))
            picture.ids += ids.tolist()
            picture.parts.append(self._parts.setdefault(ids.tobytes(), _Part(chunk)))


def _failed(step: str) -> UserError:
    return UserError(
        f"llama.cpp could not {step} the image: {failure_reason()}. Try a smaller one."
    )
