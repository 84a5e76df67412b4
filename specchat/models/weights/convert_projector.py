"""Writes the vision encoder of a SmolVLM folder as the GGUF file that `mtmd` loads."""

from pathlib import Path

import gguf
import numpy as np

from specchat.models.weights.folder import read_json, tensors

PREPROCESSOR = "preprocessor_config.json"
VISION_TENSORS = ("model.vision_model.", "model.connector.")


def has_projector(folder: Path) -> bool:
    return read_json(folder / "config.json").get("model_type") == "idefics3"


def convert_projector(folder: Path, result: Path) -> None:
    config, pixels = read_json(folder / "config.json"), read_json(folder / PREPROCESSOR)
    vision, writer = config["vision_config"], gguf.GGUFWriter(result, "clip")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(gguf.VisionProjectorType.IDEFICS3)
    writer.add_vision_projection_dim(config["text_config"]["hidden_size"])
    writer.add_vision_projector_scale_factor(config.get("scale_factor", 2))
    writer.add_vision_image_size(vision["image_size"])
    writer.add_vision_patch_size(vision["patch_size"])
    writer.add_vision_embedding_length(vision["hidden_size"])
    writer.add_vision_feed_forward_length(vision["intermediate_size"])
    writer.add_vision_block_count(vision["num_hidden_layers"])
    writer.add_vision_head_count(vision["num_attention_heads"])
    writer.add_vision_attention_layernorm_eps(vision.get("layer_norm_eps", 1e-6))
    writer.add_vision_use_gelu(True)
    writer.add_vision_image_mean(pixels["image_mean"])
    writer.add_vision_image_std(pixels["image_std"])
    writer.add_uint32("clip.vision.preproc_image_size", pixels["size"]["longest_edge"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, vision["num_hidden_layers"])
    for tensor in (one for one in tensors(folder) if one.name.startswith(VISION_TENSORS)):
        is_matrix = len(tensor.shape) == 2 and ".embeddings." not in tensor.name
        values = tensor.load().astype(np.float16 if is_matrix else np.float32)
        writer.add_tensor(str(names.get_name(tensor.name, (".weight", ".bias"))), values)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()
