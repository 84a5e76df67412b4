import io
import struct
import zlib
from pathlib import Path

import pytest
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from PIL import Image

from specchat.errors import UserError
from specchat.models.projectors import projector_among
from specchat.storage.attachments import read_attachment
from specchat.storage.conversation import Conversation, read_conversation
from specchat.storage.images import decoded_image
from specchat.text.messages import Message, ToolCall
from tests.support.models.projectors import picture, saved

UPRIGHT = Image.open(io.BytesIO(picture(1)))


def pdf(*pages):
    with PdfPages("a.pdf") as file:
        for text in pages:
            (figure := Figure()).text(0.1, 0.5, text)
            file.savefig(figure)


def test_a_rotated_picture_is_set_upright():
    (exif := Image.Exif())[0x0112] = 6
    lying = saved(UPRIGHT.transpose(Image.Transpose.ROTATE_90), exif=exif)
    assert decoded_image(lying).tobytes() == UPRIGHT.tobytes()


@pytest.mark.parametrize(
    ("mode", "colour", "kind", "expected"),
    [
        ("RGBA", (0, 0, 0, 0), "PNG", (255, 255, 255)),
        ("I;16", 128 * 256, "PNG", (128, 128, 128)),
        ("CMYK", (0, 0, 0, 255), "JPEG", (0, 0, 0)),
        ("L", 70, "GIF", (70, 70, 70)),
        ("RGB", (0, 0, 0), "WEBP", (0, 0, 0)),
    ],
)
def test_each_kind_of_pixel_becomes_what_a_viewer_shows(mode, colour, kind, expected):
    assert decoded_image(saved(Image.new(mode, (8, 8), colour), kind)).getpixel((4, 4)) == expected


@pytest.mark.parametrize("side", [9000, 60_000])
def test_a_huge_picture_is_refused_by_its_header(side):
    data = picture(1)
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    Path("a.png").write_bytes(
        data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]
    )
    with pytest.raises(UserError, match=r"a\.png has over 64 million pixels"):
        read_attachment(Path("a.png"))


@pytest.mark.parametrize("length", [10, 40, 2000])
def test_a_picture_that_is_cut_short_is_named(length):
    Path("a.png").write_bytes(picture(1)[:length])
    with pytest.raises(UserError, match=r"a\.png is damaged"):
        read_attachment(Path("a.png"))


def test_a_pdf_gives_its_text_or_some_pages():
    pdf("First page", "Second page")
    assert read_attachment(Path("a.pdf")).text == "First page\n\nSecond page"
    assert read_attachment(Path("a.pdf:2")).block == "a.pdf:2:\n```\nSecond page\n```"
    Path("b.pdf").write_bytes(Path("a.pdf").read_bytes()[:200])
    pdf("")
    for name, named in (("a.pdf", "has no text"), ("b.pdf", "is damaged")):
        with pytest.raises(UserError, match=named):
            read_attachment(Path(name))


def test_lines_count_from_one_and_a_file_with_such_a_name_is_that_file():
    Path("a.py").write_bytes("a\r\nb\r\nc\r\n".encode("utf-16"))
    assert read_attachment(Path("a.py:2-9")).text == "b\nc\n"
    with pytest.raises(UserError, match="has lines 1 to 3"):
        read_attachment(Path("a.py:4-5"))
    Path("a.py:2").write_text("own")
    assert read_attachment(Path("a.py:2")).text == "own"


def test_only_a_conversation_with_an_image_or_a_call_is_version_2():
    call = Message("assistant", "", tool_calls=(ToolCall("look", {"at": "é"}, "a"),))
    result = Message("tool", "Seen.", tool_call_id="a", name="look")
    for messages, version in (
        ([Message("user", "Hi")], 1),
        ([Message("user", "Hi", images=(picture(1),))], 2),
        ([Message("user", "Hi"), call, result], 2),
    ):
        (conversation := Conversation("it", messages=messages)).save()
        assert conversation.path.read_text().startswith(f'{{\n "version": {version},')
        assert read_conversation(conversation.path).messages == messages


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("gemma-3-4b-it-Q4_K_M.gguf", "mmproj-gemma-3-4b-it-Q8_0.gguf"),
        ("gemma-3-12b-it-Q4_K_M.gguf", "mmproj-F16.gguf"),
    ],
)
def test_a_projector_is_found_by_its_name(model, expected):
    names = [f"mmproj-{kind}.gguf" for kind in ("BF16", "F16", "F32")]
    names += ["mmproj-gemma-3-4b-it-f16.gguf", "mmproj-gemma-3-4b-it-Q8_0.gguf", model]
    assert projector_among(names, model) == expected
    assert projector_among(names[3:], "llama.gguf") is None
