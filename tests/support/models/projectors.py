"""Tiny seeded vision encoders, and pictures for them."""

import io

import gguf
import numpy as np
from PIL import Image

_WIDTH, _PATCH, _SIDE = 32, 4, 64


def projector(path, kind, width, scale=1):
    """`kind` is "qwen2vl_merger" or "gemma3", and `width` the text model's."""
    n, writer = _WIDTH, gguf.GGUFWriter(path, "clip")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(kind)
    sizes = {"projection_dim": width, "image_size": _SIDE, "patch_size": _PATCH, "block_count": 1}
    sizes |= {"embedding_length": n, "feed_forward_length": 2 * n, "attention.head_count": 2}
    sizes |= {"projector.scale_factor": scale}
    for key, value in sizes.items():
        writer.add_uint32(f"clip.vision.{key}", value)
    writer.add_vision_attention_layernorm_eps(1e-6)
    writer.add_vision_use_gelu(True)
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.5] * 3)
    patches = n, 3, _PATCH, _PATCH
    layers = {f"v.blk.0.attn_{name}": (n, n) for name in ("q", "k", "v", "out")}
    layers |= {"v.blk.0.ffn_up": (2 * n, n), "v.blk.0.ffn_down": (n, 2 * n)}
    layers |= dict.fromkeys(("v.blk.0.ln1", "v.blk.0.ln2", "v.post_ln"), (n,))
    shapes = {"v.patch_embd.weight": patches}
    if kind == "qwen2vl_merger":
        layers |= {"mm.0": (4 * n, 4 * n), "mm.2": (width, 4 * n)}
        shapes["v.patch_embd.weight.1"] = patches
    else:
        shapes["v.position_embd.weight"] = (_SIDE // _PATCH) ** 2, n
        shapes["v.patch_embd.bias"] = (n,)
        shapes |= {"mm.input_projection.weight": (n, width), "mm.soft_emb_norm.weight": (n,)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    for name, shape in shapes.items():
        values = np.random.default_rng([*name.encode()]).standard_normal(shape, np.float32)
        values /= np.float32(shape[-1] ** 0.5)
        writer.add_tensor(name, values + np.float32(len(shape) == 1 and name.endswith("weight")))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def picture(seed, size=(96, 80)):
    noise = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)
    return saved(Image.fromarray(noise))


def saved(image, kind="PNG", **options):
    image.save(data := io.BytesIO(), kind, **options)
    return data.getvalue()


def seeing_parrot(parrot, folder, text, **options):
    """A model that says `text`, with a projector beside it."""
    (model := folder / "parrot.gguf").write_bytes(parrot(text, **options).read_bytes())
    projector(folder / "mmproj-f32.gguf", "gemma3", 192, scale=2)
    return model
