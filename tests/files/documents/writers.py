"""Small documents from reportlab and Pillow, for the tests of files and of the command."""

import io

import PIL.Image
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas


def pdf(*pages, **options):
    """Each page is a text of one line, or a function that draws on a canvas."""
    file = io.BytesIO()
    canvas = Canvas(file, invariant=True, **options)
    for page in pages:
        page(canvas) if callable(page) else canvas.drawString(72, 700, page)
        canvas.showPage()
    canvas.save()
    return file.getvalue()


def scanned_page(canvas):
    canvas.drawImage(ImageReader(PIL.Image.new("RGB", (60, 80), "red")), 0, 0, 595, 842)


def picture(kind="PNG", frames=1):
    file, image = io.BytesIO(), PIL.Image.new("RGB", (32, 32), "red")
    more = {"save_all": True, "append_images": [image] * (frames - 1)} if frames > 1 else {}
    image.save(file, kind, **more)
    return file.getvalue()
