"""Tiny seeded models of real architectures, for transformers."""

from tests.support.models.vocabulary import write_tokenizer

KINDS = ("full", "sliding", "experts", "recurrent", "hybrid")
WINDOW = 8
VOCABULARY, WIDTH, HEADS, HEAD, LAYERS = 260, 64, 4, 16, 3


def torch_folder(folder, kind, seed=0, **changes):
    """`kind` is one of `KINDS`, or a transformers model type."""
    import torch
    import transformers

    write_tokenizer(folder)
    layers = {"layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
    model_type, own = {
        "full": ("llama", {}),
        "sliding": ("gemma3_text", {"sliding_window": WINDOW, **layers}),
        "mistral": ("mistral", {"sliding_window": WINDOW}),
        "gemma2": ("gemma2", {"sliding_window": WINDOW, **layers}),
        "experts": ("mixtral", {"num_local_experts": 4, "num_experts_per_tok": 2}),
        "recurrent": ("mamba", {"state_size": 8}),
        "hybrid": ("lfm2", {"layer_types": ["conv", "full_attention", "conv"]}),
    }.get(kind, (kind, {}))
    shape = {
        "vocab_size": VOCABULARY,
        "hidden_size": WIDTH,
        "intermediate_size": 2 * WIDTH,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "num_key_value_heads": HEADS // 2,
        "head_dim": HEAD,
        "max_position_embeddings": 1024,
        "tie_word_embeddings": False,
        "initializer_range": 0.15,
        "bos_token_id": None,
        "pad_token_id": None,
        "eos_token_id": 259,
    }
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(model_type, **shape | own | changes)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder
