"""Restore scans that are too large for memory.

The public names are listed in `__init__.pyi`, and are imported on first use, so that the command line starts quickly.
"""

import lazy_loader
import wrapt

from tilerestore.accessor import register

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
wrapt.register_post_import_hook(register, "xarray")
