import json

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

from specchat.decoding.contracts import Feed
from specchat.decoding.tokens import as_tokens
from specchat.errors import UserError
from specchat.loading.pair import Pair
from specchat.models.registry import load_registry
from specchat.models.store import Store
from specchat.settings.options import LoadSettings
from tests.support.models.architectures import torch_folder

TEXTS = [
    "def f(x):\n\treturn {'a': x[0] ** 2}  # it's fine\n\n\n",
    "1234567 + 3.14159 = 0x1F, in 2024",
    "a  b    c\n        d   \n   1  22",
    "你好，世界。日本語も",
    "👩‍🔬 🇫🇷 café naïve",
]
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 5000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


def assert_same_logits(pair, folder, tokens):
    original = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    expected = original(torch.tensor([tokens])).logits[0].detach().numpy()
    (found,) = pair.context.score([Feed(as_tokens(tokens), rows=len(tokens))])
    assert np.abs(found - expected).max() < 2e-3 * np.abs(expected).max()


@pytest.mark.parametrize("name", ["smollm2-135m", "gpt2"])
def test_a_real_model_keeps_its_token_ids_and_its_logits(name, real_models):
    folder = Store().obtain(load_registry().models[name], "pytorch")
    original = Tokenizer.from_file(str(folder / "tokenizer.json"))
    with Pair(LoadSettings(f"{name}:f32", "none", ctx_size=256)) as pair:
        for text in TEXTS:
            assert pair.tokenizer.encode(text) == original.encode(text).ids
            assert pair.tokenizer.decode(original.encode(text).ids) == text
        assert_same_logits(pair, folder, original.encode(TEXTS[0] + TEXTS[1]).ids)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("qwen2", {}),
        ("qwen3", {}),
        ("llama", {"rope_parameters": LLAMA3_ROPE}),
        ("smollm3", {"num_hidden_layers": 5}),  # The fourth has no rope.
    ],
)
def test_other_architectures_keep_their_logits(tmp_path, kind, changes):
    folder = torch_folder(tmp_path / kind, kind, **changes)
    with Pair(LoadSettings(f"{folder}:f32", "none")) as pair:
        assert_same_logits(pair, folder, list(range(60)))


def test_a_sharded_folder_converts(tiny, tmp_path):
    folder = torch_folder(tmp_path / "shards", "full")
    (folder / "model.safetensors").unlink()
    whole = AutoModelForCausalLM.from_pretrained(tiny("full", "pytorch"))
    whole.save_pretrained(folder, max_shard_size="100KB")
    assert len(list(folder.glob("*.safetensors"))) > 2
    with Pair(LoadSettings(f"{folder}:f32", "none")) as pair:
        assert_same_logits(pair, folder, list(range(20)))


def test_what_cannot_be_converted_faithfully_is_refused_by_its_cause(tiny, tmp_path):
    with pytest.raises(UserError, match=r"architecture is mamba.*--backend pytorch"):
        Pair(LoadSettings(str(tiny("recurrent", "pytorch")), backend="llamacpp"))
    with pytest.raises(UserError, match="without rope are not every fourth"):
        Pair(
            LoadSettings(
                f"{torch_folder(tmp_path / 'rope', 'smollm3', no_rope_layer_interval=2)}:f32"
            )
        )
    path = torch_folder(tmp_path / "odd", "full") / "tokenizer.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"pre_tokenizer": None}))
    with pytest.raises(UserError, match="tokenizer is not a known kind"):
        Pair(LoadSettings(str(path.parent), backend="llamacpp"))
