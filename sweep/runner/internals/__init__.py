"""torch's private APIs, each behind one small module."""
