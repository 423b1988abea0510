"""`model=speechbrain`, and every built-in model that is a HyperPyYAML recipe."""

import importlib

from sweep.config.schema.model import RecipeModel
from sweep.workloads.model import LoadedModel
from sweep.workloads.recipes.pipelines import choose_pipeline
from sweep.workloads.recipes.recipe import Recipe
from sweep.workloads.sources.packages import import_speechbrain

import_speechbrain()
# SpeechBrain imports lazily. Imported here, these are in the fork server and free to each point.
for _name in (
    "lobes.features",
    "lobes.models.convolution",
    "lobes.models.transformer.TransformerASR",
    "lobes.models.wav2vec",
):
    importlib.import_module(f"speechbrain.{_name}")


def load(config: RecipeModel) -> LoadedModel:
    recipe = Recipe(config.recipe, config.overlay, config.overrides)
    pipeline = choose_pipeline(recipe, config.untimed, config.timed)
    built = recipe.build([*pipeline.objects(), *pipeline.kind.settings, "sample_rate"])
    model = pipeline.kind(pipeline, built.objects)
    if rate := built.objects.get("sample_rate"):
        model.sample_rate = int(rate)
    model.facts |= {"pipeline": pipeline.name, "recipe_text": built.text}
    model.takes_one_tensor = True
    model.is_built_in = all(
        name.startswith("builtin:") for name in (config.recipe, config.overlay) if name
    )
    if precision := recipe.precision():
        model.facts["recipe_precision"] = precision
    if any("opt" in key.lower() for key in recipe.functions()):
        model.facts["recipe_has_optimizer"] = True
    if built.unbuilt_modules:
        model.facts["left_out"] = built.unbuilt_modules + model.facts.get("left_out", [])
    model.notes += [
        f"model.overrides.{key} changes nothing that is measured." for key in built.idle_overrides
    ]
    return model
