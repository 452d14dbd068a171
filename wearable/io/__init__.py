"""File and console I/O: atomic writes, format versions, and readers of images, video and TOML."""
