"""`hardware.card`: what a device can do."""

from sweep.config.schema.base import Section, Text


class Card(Section):
    name: Text = "your own card"
