"""A tiny seeded BERT, as transformers has it and as a GGUF file."""

import string

import gguf
import torch
from transformers import BertConfig, BertModel

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *string.ascii_lowercase]
LONGEST = 32


def bert(path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2}
    sizes |= {"num_hidden_layers": 2, "max_position_embeddings": LONGEST, "initializer_range": 0.2}
    model = BertModel(BertConfig(vocab_size=len(WORDS), **sizes), add_pooling_layer=False).eval()
    writer = gguf.GGUFWriter(path, "bert")
    writer.add_block_count(2)
    writer.add_context_length(LONGEST)
    writer.add_embedding_length(64)
    writer.add_feed_forward_length(128)
    writer.add_head_count(2)
    writer.add_layer_norm_eps(1e-12)
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)
    writer.add_token_type_count(2)
    writer.add_tokenizer_model("bert")
    writer.add_token_list([word if word[0] == "[" else f"▁{word}" for word in WORDS])
    for number, name in enumerate(("pad", "unk", "bos", "sep")):
        getattr(writer, f"add_{name}_token_id")(number)
    writer.add_mask_token_id(0)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, 2)
    for name, values in model.state_dict().items():
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), values.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    def vector(text):
        ids = [2, *map(WORDS.index, text.split()[: LONGEST - 2]), 3]
        mean = model(torch.tensor([ids])).last_hidden_state[0].mean(0).detach()
        return (mean / mean.norm()).numpy()

    return vector
