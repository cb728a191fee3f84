"""Reading, blocking, tiling and splitting scenes."""
