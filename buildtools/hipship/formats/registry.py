"""The formats by name."""

from hipship.formats.deb import Deb
from hipship.formats.interface import Format
from hipship.formats.wheel import Wheel

FORMAT_BY_NAME: dict[str, Format] = {"wheel": Wheel(), "deb": Deb()}
