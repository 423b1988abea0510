"""The specifications in our own presets, by the name that the driver gives a card."""

import yaml

from sweep.config.paths import CONF_DIR
from sweep.config.schema.card import Card


def known_card(name: str) -> Card | None:
    for file in sorted((CONF_DIR / "hardware").glob("*.yaml")):
        if f"name: {name}\n" in (text := file.read_text()):
            return Card.model_validate(yaml.safe_load(text)["card"])
    return None
