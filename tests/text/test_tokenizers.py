"""Both backends' tokenizers, on a SentencePiece vocabulary and on a byte-level one."""

import gguf
import pytest
from transformers import LlamaTokenizer

from specchat.loading.pair import Pair
from specchat.settings.options import LoadSettings, Settings
from specchat.text.tokenizer import text_decoder
from tests.support.models import architectures, gguf_models
from tests.support.pairs import completing

SPECIAL = ["<unk>", "<s>", "</s>", "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
WORDS = ["▁", "i", "f", "x", "▁▁", "▁i", "▁if", "▁x"]
PIECES = [*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256)), *WORDS]


def add_sentencepiece(writer, *_):
    kinds = gguf.TokenType
    writer.add_tokenizer_model("llama")
    writer.add_token_list(PIECES)
    writer.add_token_scores([-float(n) for n in range(len(PIECES))])
    writer.add_token_types([kinds.CONTROL] * 6 + [kinds.BYTE] * 256 + [kinds.NORMAL] * len(WORDS))


@pytest.fixture(params=["llamacpp", "pytorch"])
def sentencepiece(request, tmp_path, monkeypatch):
    for module in (architectures, gguf_models):
        monkeypatch.setattr(module, "VOCABULARY", len(PIECES))
    if request.param == "llamacpp":
        monkeypatch.setattr(gguf_models, "add_vocabulary", add_sentencepiece)
        path = gguf_models.gguf_file(tmp_path / "model", "full")
    else:
        path = architectures.torch_folder(tmp_path / "model", "full")
        merges = [("▁", "▁"), ("▁", "i"), ("▁i", "f"), ("▁", "x")]
        vocabulary = {piece: id_ for id_, piece in enumerate(PIECES)}
        tokenizer = LlamaTokenizer(vocabulary, merges, add_bos_token=True)
        tokenizer.add_tokens(SPECIAL[3:], special_tokens=True)
        tokenizer.save_pretrained(path)
    with Pair(LoadSettings(str(path))) as pair:
        yield pair


def test_spaces_survive_streaming(sentencepiece):
    tokenizer, decoder, text = sentencepiece.tokenizer, text_decoder(), "    if x:\n  你 x"
    tokens = tokenizer.encode_inner(text)
    assert tokenizer.adds_space and len(tokens) < len(text.encode())
    assert "".join(decoder.decode(tokenizer.pieces[token]) for token in tokens) == text


def test_a_suffix_gets_no_start_token_and_no_space(sentencepiece):
    prompt = completing(sentencepiece, Settings(), "if ", "x:\n").prompt
    assert (prompt[:2], prompt[-1], prompt.count(1)) == ([1, 3], 5, 1)
    assert sentencepiece.tokenizer.decode(prompt[prompt.index(4) :]) == "x:\n"


@pytest.mark.parametrize("backend", ["llamacpp", "pytorch"])
def test_control_tokens_in_a_file_stay_text(tiny, backend):
    text = "a<|endoftext|>b<|im_end|>"
    with Pair(LoadSettings(str(tiny("full", backend)))) as pair:
        assert pair.tokenizer.encode(text) == [*text.encode()]
        assert pair.tokenizer.split(text, True) == [97, 257, 98, 259]
