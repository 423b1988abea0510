"""A made-up package that adds a task and a quantity. It is imported where torch may not be."""

from sweep.config.schema.task import Task
from sweep.results.quantities import Quantity

SHEEP = Quantity("sheep", "sheep_count", "Sheep counted", (("dozens", 12), ("head", 1)))


class Dream(Task):
    training = False
    sentence = "a dream"
    builder = "dreaming_workload:Dreaming"

    name: str = "dream"
    depth: int = 1
