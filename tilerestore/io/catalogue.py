"""What an archive says about a scan: the text tags that TIFF and Exif share."""

from collections.abc import Callable
from typing import Any

from tilerestore.io.metadata import Metadata

TAGS = {
    "document": 269,
    "description": 270,
    "make": 271,
    "model": 272,
    "page": 285,
    "date": 306,
    "artist": 315,
    "copyright": 33432,
}
UNKEPT = {34665: "Exif tags", 34853: "GPS tags", 33723: "IPTC tags"}


def read_catalogue(value_of: Callable[[int], Any]) -> Metadata:
    found = {name: text for name, code in TAGS.items() if isinstance(text := value_of(code), str) and text.strip()}
    return {"catalogue": found} if found else {}


def catalogue_tags(metadata: Metadata) -> dict[int, bytes]:
    return {TAGS[name]: str(text).encode() for name, text in metadata.get("catalogue", {}).items() if name in TAGS}
