"""One module per file format. `datasets.reading` and `datasets.writing` select one by suffix.

Every format module defines `read_chunks(path, columns)`, which yields the file's points as
`Cloud` chunks. Writable formats add `write_points(path, points)` and
`append_fields(source, target, fields, columns)`, which copies a file with further point fields.
Third-party libraries are imported on first use, so that importing the reader is fast.
"""
