"""Makes a real pair's target prefer a script, so that all else runs as it does for any reply."""

import numpy as np

from specchat.decoding.reply import Reply

_DRAW = Reply.draw


def recite(monkeypatch, script):
    """Each reply takes the text `script(prompt)`, as far as masks allow, and then ends.

    Control tokens' names in both stand for the tokens. Only the logits are replaced.
    """

    def scripted(reply, logits):
        tokenizer = reply._tokenizer
        text = script(spelled(tokenizer, reply.request.prompt))
        written = spelled(tokenizer, reply.tokens[reply.sampler.origin :]).encode()
        rest = (reply.request.heal + text.encode()).removeprefix(written).decode(errors="ignore")
        wanted = [*tokenizer.split(rest, True), tokenizer.controls["<|im_end|>"]][0]
        preferred = np.zeros_like(logits)
        preferred[wanted] = 50
        return _DRAW(reply, preferred)

    monkeypatch.setattr(Reply, "draw", scripted)


def spelled(tokenizer, tokens):
    names = {token: name.encode() for name, token in tokenizer.controls.items()}
    text = (token for token in tokens if token >= 0)  # The rest are images.
    return b"".join(names.get(t) or tokenizer.pieces[t] for t in text).decode(errors="ignore")
