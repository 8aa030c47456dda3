"""The release. It has a module of its own, so that the lower layers can read it without importing the whole package."""

__version__ = "0.3.0"
