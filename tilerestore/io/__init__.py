"""Image files: one module a format, each giving a `Raster`."""
