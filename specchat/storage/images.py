"""Recognises an image's bytes, and decodes them within limits."""

import io
import re
import warnings
from typing import TYPE_CHECKING

from specchat.errors import UserError

if TYPE_CHECKING:
    from PIL.Image import Image

_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_OPENING = re.compile(rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP", re.DOTALL)
_MOST_PIXELS, _LONGEST_SIDE = 64_000_000, 4096


def is_image(data: bytes) -> bool:
    return bool(_OPENING.match(data))


def decoded_image(data: bytes, name: str = "The image") -> "Image":
    """In RGB, upright, and on white where it is transparent."""
    from PIL import Image, ImageOps

    if not is_image(data):
        raise UserError(
            f"{name} is not a PNG, JPEG, GIF or WebP file. Send the bytes of one, not a URL."
        )
    try:
        with warnings.catch_warnings(action="ignore"):
            image: Image.Image = Image.open(io.BytesIO(data), formats=_FORMATS)
            if image.width * image.height > _MOST_PIXELS:
                raise Image.DecompressionBombError
            if image.mode == "I;16":
                image = image.point(lambda value: value / 256)
            image = (
                image
                if image.mode == "RGB" and "transparency" not in image.info
                else image.convert("RGBA")
            )
            image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
            image = ImageOps.exif_transpose(image).convert("RGBA")
    except Image.DecompressionBombError:
        most = _MOST_PIXELS // 1_000_000
        raise UserError(f"{name} has over {most} million pixels. Scale it down.") from None
    except (OSError, ValueError, SyntaxError):
        raise UserError(f"{name} is damaged or cut short. Save it again.") from None
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
