import io
import struct
import zlib
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import ExifTags, Image

from livelab import media, samples
from livelab.errors import InputError


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def decoded(jpeg):
    image = Image.open(io.BytesIO(jpeg))
    assert (image.format, image.mode) == ("JPEG", "RGB")
    return np.asarray(image).astype(int)


def video(container, codec, times_s, sound_s=0, **options):
    """A video whose frames are as bright as ten times their time."""
    file = io.BytesIO()
    with av.open(file, "w", format=container, options=options) as output:
        stream = output.add_stream(codec, rate=10, width=64, height=48)
        if sound_s:
            track = output.add_stream("libopus", rate=8000, layout="mono")
            sound = av.AudioFrame.from_ndarray(
                np.zeros((1, 8000 * sound_s), np.int16), layout="mono"
            )
            sound.sample_rate, sound.pts = 8000, 0
            output.mux(track.encode(sound) + track.encode(None))
        for t_s in times_s:
            frame = av.VideoFrame.from_ndarray(
                np.full((48, 64, 3), round(10 * t_s) % 250, np.uint8)
            )
            frame.pts, frame.time_base = round(t_s * 10), Fraction(1, 10)
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return file.getvalue()


def seconds_shown(frames):
    return [round(decoded(frame).mean() / 10) for frame in frames]


RED = Image.new("RGB", (64, 48), "red")
NOISY_JPEG = saved(Image.effect_noise((200, 200), 60), "JPEG")


def test_a_jpeg_that_fits_passes_unchanged():
    assert media.read_image(NOISY_JPEG) == NOISY_JPEG


@pytest.mark.parametrize(
    "source",
    [
        RED,
        np.asarray(RED),
        np.asarray(RED) / 255,
        np.asarray(RED).astype(int),
        np.asarray(RED.convert("RGBA")),
        saved(RED.convert("CMYK"), "JPEG"),
        *(saved(RED, kind) for kind in ("PNG", "WEBP", "GIF", "BMP", "TIFF")),
    ],
    ids=lambda source: type(source).__name__,
)
def test_every_form_gives_the_same_picture(source):
    np.testing.assert_allclose(decoded(media.read_image(source)), np.asarray(RED, int), atol=4)


def test_sixteen_bit_grey_is_scaled():
    png = saved(Image.fromarray(np.full((8, 8), 32768, np.uint16)), "PNG")
    assert decoded(media.read_image(png)).mean() == pytest.approx(128, abs=2)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_black_on_transparent_stays_visible(mode):
    drawing = Image.new("RGBA", (64, 64))
    drawing.paste("black", (0, 0, 32, 64))
    pixels = decoded(media.read_image(saved(drawing.convert(mode), "PNG")))
    assert (pixels[:, :24].max(), pixels[:, 40:].min()) == (0, 255)


@pytest.mark.parametrize(("size", "shape"), [((80, 60), (80, 60)), ((6000, 4500), (1024, 768))])
def test_a_phones_photo_comes_upright_and_small(size, shape, tmp_path):
    photo = Image.new("L", size)
    photo.paste(255, (0, 0, size[0] // 2, size[1]))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # the left side is the top
    (tmp_path / "照片 1.JPG").write_bytes(saved(photo, "JPEG", exif=exif))
    pixels = decoded(media.read_image(tmp_path / "照片 1.JPG"))
    assert pixels.shape[:2] == shape
    assert (pixels[:8].min(), pixels[-8:].max()) == (255, 0)


def test_the_callers_image_is_left_alone():
    image = Image.new("RGB", (2048, 100))
    assert decoded(media.read_image(image)).shape == (50, 1024, 3)
    assert image.size == (2048, 100)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [12000, 60000])
def test_a_picture_past_the_limit_is_refused_from_its_header(side):
    png = saved(RED, "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    with pytest.raises(InputError, match="120 megapixels"):
        media.read_image(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])


@pytest.mark.parametrize("read", [media.read_image, lambda path: media.read_frames(path, 1)])
@pytest.mark.parametrize(
    "content",
    [b"", b"text", NOISY_JPEG[:3000], saved(RED, "EPS"), samples.hello.read_bytes()],
    ids=["empty", "text", "cut short", "postscript", "audio"],
)
def test_a_bad_file_is_named(content, read, tmp_path):
    (tmp_path / "me.jpg").write_bytes(content)
    with pytest.raises(InputError, match=r"me\.jpg"):
        read(tmp_path / "me.jpg")


@pytest.mark.parametrize(
    ("source", "message"),
    [(np.zeros((3, 48, 64)), "shape"), (np.full((4, 4), 200.0), "0-1"), (7, "int")],
)
def test_bad_pixels_say_what_is_wrong(source, message):
    with pytest.raises(InputError, match=message):
        media.read_image(source)


def test_images_are_a_frame_each():
    assert media.read_frames(NOISY_JPEG, 1) == [NOISY_JPEG]
    assert media.read_frames([NOISY_JPEG, RED], 1) == [NOISY_JPEG, media.read_image(RED)]


@pytest.mark.parametrize(
    ("container", "codec", "options"), [("mp4", "mpeg4", {}), ("webm", "libvpx", {"live": "1"})]
)
def test_a_video_is_sampled_on_its_own_clock(container, codec, options, tmp_path):
    (tmp_path / "clip").write_bytes(video(container, codec, np.arange(50) / 10, **options))
    assert seconds_shown(media.read_frames(tmp_path / "clip", 1)) == [0, 1, 2, 3, 4]
    assert seconds_shown(media.read_frames(tmp_path / "clip", 0.5)) == [0, 2, 4]
    with pytest.raises(InputError, match="no audio track"):
        media.read_audio(tmp_path / "clip")


def test_a_gap_in_a_video_holds_the_last_frame():
    assert seconds_shown(media.read_frames(video("mp4", "mpeg4", [0, 1, 4]), 1)) == [0, 1, 1, 1, 4]


@pytest.mark.parametrize("options", [{}, {"live": "1"}])
def test_a_screen_recording_gives_what_was_on_screen_until_its_sound_ends(options):
    film = video("webm", "libvpx", [0, 2.2, 2.9, 6.2], sound_s=11, **options)
    assert seconds_shown(media.read_frames(film, 1)) == [0] * 3 + [3] * 4 + [6] * 4


@pytest.mark.parametrize(("container", "options"), [("mp4", {}), ("webm", {"live": "1"})])
def test_the_last_screen_of_a_silent_recording_is_sent_once(container, options):
    codec = "mpeg4" if container == "mp4" else "libvpx"
    film = video(container, codec, [0, 2, 6.3], **options)
    assert seconds_shown(media.read_frames(film, 1)) == [0] * 2 + [2] * 5 + [6]


def test_a_video_whose_clock_starts_late_is_no_longer_for_that():
    film = video("matroska", "mpeg4", [20000, 20001, 20002])
    assert seconds_shown(media.read_frames(film, 1)) == [0, 1, 2]


def test_pixels_that_are_not_square_are_made_so():
    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as output:
        stream = output.add_stream("mpeg4", rate=1, width=64, height=48)
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)
        output.mux(stream.encode(av.VideoFrame.from_image(RED)) + stream.encode(None))
    assert decoded(media.read_frames(file.getvalue(), 1)[0]).shape == (48, 96, 3)


def test_a_photo_in_a_videos_container_is_refused():
    with pytest.raises(InputError, match="HEIC or AVIF"):
        media.read_frames(video("mp4", "mpeg4", [0]).replace(b"iso2", b"mif1", 1), 1)


@pytest.mark.parametrize(
    ("turn", "shape", "white"),
    [
        ((0, 1, -1, 0), (64, 48), np.s_[:16]),
        ((0, -1, 1, 0), (64, 48), np.s_[-16:]),
        ((-1, 0, 0, 1), (48, 64), np.s_[:, -16:]),
    ],
    ids=["clockwise", "anticlockwise", "mirrored"],
)
def test_a_phones_video_comes_as_its_player_shows_it(turn, shape, white):
    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as output:
        stream = output.add_stream("mpeg4", rate=1, width=64, height=48)
        pixels = np.zeros((48, 64, 3), np.uint8)
        pixels[:, :32] = pixels[:8] = 255  # the left side, and a stripe at the top
        output.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)) + stream.encode(None))
    mp4, one = file.getvalue(), 1 << 16
    matrix = mp4.index(b"tkhd") + 44
    turned = struct.pack(">2i4x2i", *(one * value for value in turn))
    (frame,) = media.read_frames(mp4[:matrix] + turned + mp4[matrix + 20 :], 1)
    pixels = decoded(frame)
    stripe = {1: pixels[:, -4:], -1: pixels[:, :4], 0: pixels[:4]}[turn[1]]
    assert pixels.shape[:2] == shape and min(pixels[white].min(), stripe.min()) > 200


@pytest.mark.parametrize(
    ("source", "fps", "message"),
    [
        ([], 1, "0 frames"),
        ([RED] * 3601, 1, "3601 frames"),
        (video("mp4", "mpeg4", [0, 5]), 1000, "1 to 3600"),
        (video("webm", "libvpx", [0, 5], live="1"), 1000, "1 to 3600"),
        (RED, 0, "fps is 0"),
    ],
    ids=["none", "many", "long video", "long stream", "no rate"],
)
def test_frame_limits(source, fps, message):
    with pytest.raises(InputError, match=message):
        media.read_frames(source, fps)


def test_a_float_tiff_keeps_its_grey(tmp_path):
    Image.fromarray(np.full((8, 8), 0.5, np.float32)).save(tmp_path / "grey.tiff")
    grey = Image.open(io.BytesIO(media.read_image(tmp_path / "grey.tiff")))
    assert grey.getpixel((4, 4)) == (128, 128, 128)
