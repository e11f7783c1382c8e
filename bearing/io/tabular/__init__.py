"""The parser for tables of samples in delimited text, LVM files and spreadsheets."""
