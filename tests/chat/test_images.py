"""Reading the images in messages."""

import base64
import io
import random
import struct
import zlib

import PIL.Image
import pytest

from formcast import LimitError, OptionError
from formcast.chat.images import ImageLimits, read_image, take_images, with_images_read

RED, WHITE = (255, 0, 0), (255, 255, 255)


def noise(size=(24, 16)):
    return PIL.Image.frombytes("RGB", size, random.Random(0).randbytes(3 * size[0] * size[1]))


def saved(picture, form="PNG", **options):
    file = io.BytesIO()
    picture.save(file, form, **options)
    return file.getvalue()


def data_url(data):
    return "data:image/png;base64," + base64.b64encode(data).decode()


def asking(*parts, role="user"):
    return [{"role": role, "content": [{"type": "text", "text": "What is it?"}, *parts]}]


def test_each_way_of_giving_an_image_gives_the_same_pixels(tmp_path):
    picture, path = noise(), tmp_path / "noise.png"
    path.write_bytes(data := saved(picture))
    given = [picture, data, bytearray(data), path, str(path), data_url(data)]
    parts = [
        *({"type": "image", "image": value} for value in given),
        {"type": "image", "path": str(path)},
        {"type": "image", "url": data_url(data)},
        {"type": "image_url", "image_url": {"url": data_url(data), "detail": "low"}},
        {"type": "image_url", "image_url": data_url(data)},
    ]
    messages = asking(*parts)
    bare, found = take_images(messages)
    assert bare == asking(*[{"type": "image"}] * len(parts))
    assert [image.pixels().tobytes() for image in found] == [picture.tobytes()] * len(parts)
    assert messages == asking(*parts)


def test_images_come_in_the_order_of_the_conversation():
    first, second = noise((3, 4)), noise((5, 6))
    messages = asking({"type": "image", "image": first})
    messages += asking({"type": "image", "image": second}, role="tool")
    assert [image.size for image in take_images(messages)[1]] == [(3, 4), (5, 6)]


def test_an_image_that_was_read_outlives_its_source(tmp_path):
    picture, path = noise(), tmp_path / "noise.png"
    picture.save(path)
    kept = with_images_read(asking(*({"type": "image", "image": it} for it in (path, picture))))
    path.unlink()
    picture.paste(RED, (0, 0, 9, 9))
    assert [image.pixels().tobytes() for image in take_images(kept)[1]] == [noise().tobytes()] * 2


def test_digests_tell_apart_one_pixel_and_the_same_bytes_in_another_shape():
    changed = noise()
    changed.putpixel((23, 15), RED)
    pictures = [noise(), changed, noise((16, 24))]
    assert len({read_image(picture).digest for picture in pictures}) == 3
    assert read_image(noise()) == read_image(noise())


@pytest.mark.parametrize("opened", [False, True])
def test_a_photograph_is_turned_upright(opened):
    lying, exif = PIL.Image.new("RGB", (2, 1), WHITE), PIL.Image.Exif()
    lying.putpixel((0, 0), RED)
    exif[0x0112] = 6  # Turn it clockwise to see it.
    data = saved(lying, exif=exif)
    seen = read_image(PIL.Image.open(io.BytesIO(data)) if opened else data).pixels()
    assert (seen.size, seen.getpixel((0, 0)), seen.getpixel((0, 1))) == ((1, 2), RED, WHITE)


@pytest.mark.parametrize(
    ("data", "colour"),
    [
        (saved(PIL.Image.new("RGBA", (2, 2), (0, 0, 0, 0))), WHITE),
        (saved(PIL.Image.new("LA", (2, 2), (0, 128))), (127, 127, 127)),
        (saved(PIL.Image.new("P", (2, 2), 0), "GIF", transparency=0), WHITE),
        (saved(PIL.Image.new("I;16", (2, 2), 100 * 257)), (100, 100, 100)),
        (saved(PIL.Image.new("CMYK", (2, 2), (0, 255, 255, 0)), "TIFF"), RED),
        (saved(PIL.Image.new("1", (2, 2), 1), "BMP"), WHITE),
    ],
    ids=["clear", "half clear", "a clear colour", "16 bits", "inks", "1 bit"],
)
def test_colours_are_those_that_a_person_sees(data, colour):
    assert read_image(data).pixels().getpixel((0, 0)) == colour


@pytest.mark.parametrize("form", ["PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_file_that_is_cut_short_is_refused(form):
    data = saved(noise((64, 64)), form)
    assert read_image(data).size == (64, 64)
    for length in (0, 10, len(data) // 2):
        with pytest.raises(OptionError, match="the image is damaged"):
            read_image(data[:length])


@pytest.mark.parametrize("side", [9_000, 100_000])
def test_a_huge_image_is_refused_by_its_header(side):
    data = bytearray(saved(noise()))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(LimitError, match="pixels"):
        read_image(data)


def test_pages_are_not_dropped_but_a_phones_preview_is():
    frames = {"save_all": True, "append_images": [PIL.Image.new("RGB", (24, 16))]}
    with pytest.raises(OptionError, match="several pages"):
        read_image(saved(noise(), "TIFF", **frames))
    assert read_image(saved(noise(), "MPO", **frames)).size == (24, 16)


@pytest.mark.parametrize(
    ("part", "problem"),
    [
        ({"type": "image"}, "is missing"),
        ({"type": "image", "image": 3}, "of type int"),
        ({"type": "image", "image": "no/such.png"}, r"\(no/such.png\): No such file"),
        ({"type": "image", "image": "a\0b"}, "null"),
        ({"type": "image", "image": b"%PDF-1.7"}, "not an image"),
        ({"type": "image", "image": PIL.Image.new("RGB", (0, 4))}, "0 by 4"),
        ({"type": "image", "image": PIL.Image.new("F", (4, 4))}, "32-bit"),
        ({"type": "image", "image": "https://example.invalid/a.png"}, "fetches nothing"),
        ({"type": "image_url", "image_url": {"url": __file__}}, "fetches nothing"),
        ({"type": "image_url", "image_url": {"url": "data:image/png;base64,é"}}, "base64"),
        ({"type": "image_url", "image_url": {}}, "has no URL"),
        ({"type": "input_audio", "input_audio": {}}, "of type 'input_audio'"),
        ({"type": "video", "video": "a.mp4", "text": "a cat"}, "of type 'video'"),
        ({"type": "hologram"}, "of type 'hologram'"),
        (noise(), "is a bare image"),
    ],
)
def test_a_bad_part_is_refused_by_its_place(part, problem):
    with pytest.raises(OptionError, match=rf"messages\[0\]\.content\[1\].*{problem}"):
        take_images(asking(part))


@pytest.mark.parametrize(
    "fields",
    [{"content": noise()}, {"content": {"type": "image"}}, {"content": "Hi", "images": ["a.png"]}],
)
def test_an_image_outside_a_list_of_parts_is_refused(fields):
    with pytest.raises(OptionError, match="Make its content a list"):
        take_images([{"role": "user", **fields}])


def test_what_is_the_templates_business_is_left_alone():
    messages = [
        {"role": "user", "content": "<image>"},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}]},
        {"role": "assistant", "content": None},
        {"role": "tool", "content": [{"type": "image", "name": "a.png"}, 3]},
        {"role": "tool", "content": {"type": "file", "size": 3}},
    ]
    assert take_images(messages) == (messages, [])


@pytest.mark.parametrize(
    ("limits", "error", "problem"),
    [
        (ImageLimits(paths=False), OptionError, "names a file"),
        (ImageLimits(count=1), LimitError, "2 images: send at most 1"),
        (ImageLimits(bytes=100), LimitError, "over 100 bytes"),
        (ImageLimits(pixels=100), LimitError, "24 by 16"),
    ],
)
def test_limits_can_be_narrowed(tmp_path, limits, error, problem):
    noise().save(path := tmp_path / "noise.png")
    with pytest.raises(error, match=problem):
        with_images_read(asking(*[{"type": "image", "image": str(path)}] * 2), limits)
