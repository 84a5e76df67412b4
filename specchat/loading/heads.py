"""Opens a head beside its loaded target."""

from specchat.backends.model import Model
from specchat.decoding.contracts import Context, Head
from specchat.errors import UserError
from specchat.loading import vocabularies
from specchat.loading.weights import Weights
from specchat.models import heads
from specchat.models.weights.gguf_file import Header, read_header


def check_head(head: Weights, target: Weights) -> None:
    if not target.takes_heads:
        raise UserError(
            f"{head.name} is a head, which needs a GGUF target. Use --backend llamacpp."
        )
    header, of_target = read_header(head.path), read_header(target.path)
    if head.path != target.path and (reason := heads.mismatch(header, of_target)):
        raise _for_another(head, target, reason)
    borrows = heads.kind_of(header) == "Gemma 4 assistant"
    if borrows and target.placement.workers and not heads.head_layers(of_target):
        raise UserError(
            f"{head.name} reads a part of {target.name} that is on a worker. "
            "Use a draft model, or --draft lookup."
        )


def open_head(
    head: Weights, model: Model, target: Weights, loaded: Model, context: Context
) -> tuple[Head, float]:
    """With its weight. `model` holds it, and may be the `loaded` target itself."""
    check_head(head, target)
    if not vocabularies.compare(loaded.tokenizer, model.tokenizer).match:
        raise _for_another(head, target, "its tokens are not the target's")
    weight = _weight(read_header(head.path), read_header(target.path))
    return model.open_head(head.head_kind or "MTP", context), weight


def _weight(head: Header, target: Header) -> float:
    """A step's weights beside the target's, roughly. The pacer soon times it."""
    width, layers = target.of_model("embedding_length"), target.of_model("block_count")
    layer = 12 * width  # A usual layer has this many rows of that width.
    scale = head.of_model("embedding_length") / width
    own = head.of_model("nextn_predict_layers") or head.of_model("block_count")
    output = target.vocabulary / (4 if "d2t" in head.tensors else 1)
    return float((own * layer * scale + output) * scale / (layers * layer + target.vocabulary))


def _for_another(head: Weights, target: Weights, reason: str) -> UserError:
    return UserError(
        f"{head.name} cannot draft for {target.name}: {reason}. Use a head made for that target."
    )
