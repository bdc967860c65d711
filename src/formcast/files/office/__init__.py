"""Office Open XML: the zip package of a .docx or an .xlsx file, and a workbook's cells."""
