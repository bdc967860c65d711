"""The text of a PDF.

A PDF has no words, lines or tables: it only says where each glyph is drawn. So a page is rebuilt in
steps, each in a module:

    boxes     a form's check boxes, which are no characters, as [x] and [ ]
    glyphs    PDFium's characters, turned so that their text runs from left to right
    phrases   glyphs to words, and words to phrases: a line of one column, or a table's cell
    scripts   a phrase's characters in reading order, for Arabic and Hebrew
    columns   a page's phrases in sections, so that prose is read column by column
    rows      a section's phrases as lines, with a tab between cells
    scans     whether the page is a picture of text, which none of that can read
"""

from formcast.files.documents.pdf.pages import read_pdf

__all__ = ["read_pdf"]
