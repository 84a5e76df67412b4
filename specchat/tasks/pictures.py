"""Puts a chat's images into its messages' text, as the ids that the model's projector gives."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from specchat.errors import PromptTooLongError, UserError
from specchat.loading.pair import Pair
from specchat.tasks.task import ChatTask
from specchat.text.messages import UNSEEN
from specchat.text.template import ChatTemplate

_log = logging.getLogger(__name__)


def with_pictures(
    pair: Pair, template: ChatTemplate, task: ChatTask
) -> tuple[ChatTask, Sequence[object]]:
    """Also gives the pictures, which must be kept until the prompt has been read.

    Only what the user has just sent is refused. In the history, it would fail every later turn.
    """
    messages, pictures, cells = [], [], 0
    for number, message in enumerate(task.messages, 1):
        texts = []
        for data in message.images:
            try:
                pictures.append(picture := pair.picture(data))
            except UserError as error:
                if (number, message.role) == (len(task.messages), "user"):
                    raise
                _log.warning("An earlier image is left out. %s", error)
                texts.append(UNSEEN)
                continue
            if (cells := cells + len(picture.ids)) > 2 * pair.longest_context:
                raise PromptTooLongError(cells, pair.context.capacity, pair.longest_context, False)
            texts.append(template.image(picture.ids))
        messages.append(message.with_images_as(texts) if texts else message)
    return replace(task, messages=messages), pictures
