"""Record linkage: which records of two registers describe the same thing."""

from matchless.linkage.api import link
from matchless.linkage.result import Links

__all__ = ["Links", "link"]
