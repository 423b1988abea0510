"""`model=hf`: a Hugging Face audio or text model, from its config."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sweep.config.schema.model import HfModel
from sweep.errors import SweepError, one_line, suggest
from sweep.workloads.batch import Batch
from sweep.workloads.model import DEFAULT_SAMPLE_RATE, LoadedModel
from sweep.workloads.sources.packages import require
from sweep.workloads.sources.user_code import read_definition

transformers = require("transformers", "hf", "model=hf")
require("transformers.modeling_utils", "hf", "model=hf")

_TOKENS_PER_FRAME = 0.25  # of a simulated transcript: about 12 letters a second


class HubModel(LoadedModel):
    def __init__(self, module: Any, name: str) -> None:
        super().__init__(module)
        self.name = name
        self.config = module.config

    def loss(self, batch: Batch) -> Tensor:
        if batch.labels is None:
            return super().loss(batch)
        return self.module(**batch.kwargs, labels=batch.labels).loss

    @staticmethod
    def _mask(raw: Batch) -> dict[str, Tensor]:
        """An attention mask, only where there is padding: without one, faster kernels can run."""
        assert raw.lengths is not None
        if raw.lengths.min() == 1:
            return {}
        full = raw.args[0].shape[1]
        positions = torch.arange(full, device=raw.lengths.device)
        return {"attention_mask": (positions < (raw.lengths[:, None] * full).round()).long()}


class TextModel(HubModel):
    accepts = ("tokens",)

    def __init__(self, module: Any, name: str) -> None:
        super().__init__(module, name)
        self.vocab_size = module.get_input_embeddings().num_embeddings
        self._limit = getattr(self.config, "max_position_embeddings", None)
        if self._limit:
            # RoBERTa and its kin number positions from just past the padding index.
            self._limit -= 1 + max(
                (
                    table.padding_idx
                    for key, table in module.named_modules()
                    if key.endswith("position_embeddings")
                    and getattr(table, "padding_idx", None) is not None
                ),
                default=-1,
            )
            self.notes.append(f"{name} takes at most {self._limit} tokens.")
        self._is_lm = type(module).__name__.endswith(("CausalLM", "LMHeadModel", "MaskedLM"))
        if self._is_lm:
            self.loss_name = "the model's own cross-entropy, on every token"

    def check_length(self, seq_len: float) -> None:
        if self._limit and seq_len > self._limit:
            raise SweepError(
                f"seq_len={seq_len} tokens is past the limit of {self.name}. Use seq_len <= "
                f"{self._limit}, or raise model.args.max_position_embeddings."
            )

    def preprocess(self, raw: Batch, generator: torch.Generator) -> Batch:
        ids = raw.args[0]
        return Batch((), {"input_ids": ids, **self._mask(raw)}, labels=ids if self._is_lm else None)


class WaveformModel(HubModel):
    """wav2vec 2.0, HuBERT, WavLM and others that take the samples themselves."""

    accepts = ("waveform", "audio")

    def __init__(self, module: Any, name: str, extractor: Any) -> None:
        super().__init__(module, name)
        self.sample_rate = extractor.sampling_rate if extractor else DEFAULT_SAMPLE_RATE
        self._is_ctc = type(module).__name__.endswith("ForCTC")
        if self._is_ctc:
            self.loss_name = "the model's own CTC loss, on random transcripts"

    def _frames(self, samples: float) -> int | None:
        count = getattr(self.module, "_get_feat_extract_output_lengths", None)
        return int(count(torch.tensor(round(samples)))) if count else None

    def check_length(self, seq_len: float) -> None:
        frames = self._frames(seq_len * (self.sample_rate or 0))
        masks = getattr(self.config, "mask_time_prob", 0) > 0
        needed = getattr(self.config, "mask_time_length", 1) if masks else 1
        if frames is not None and frames < needed:
            raise SweepError(
                f"seq_len={seq_len} seconds gives {max(frames, 0)} frames, and {self.name} needs "
                f"at least {needed}. Use a longer one."
            )

    def preprocess(self, raw: Batch, generator: torch.Generator) -> Batch:
        assert raw.lengths is not None
        wavs, labels = raw.args[0], None
        if self._is_ctc:
            frames = self._frames(wavs.shape[1] * float(raw.lengths.min())) or 1
            size = (len(wavs), max(1, int(frames * _TOKENS_PER_FRAME)))
            labels = torch.randint(1, self.config.vocab_size, size, generator=generator)
        return Batch((), {"input_values": wavs, **self._mask(raw)}, labels=labels).to(wavs.device)


class FeatureModel(HubModel):
    """Whisper, AST and others whose feature extractor makes a spectrogram. That is untimed."""

    accepts = ("waveform", "audio")

    def __init__(self, module: Any, name: str, extractor: Any) -> None:
        super().__init__(module, name)
        self._extractor = extractor
        self.sample_rate = extractor.sampling_rate
        self.facts["untimed"] = [type(extractor).__name__]
        self._limit = getattr(extractor, "chunk_length", None)
        short, long = (self._extract([torch.zeros(n * extractor.sampling_rate)]) for n in (1, 2))
        if short.shapes() == long.shapes():
            self.notes.append(
                f"{name} pads or cuts every input to "
                f"{f'{self._limit} s' if self._limit else 'one length'}, "
                "so its cost does not change with seq_len."
            )

    def check_length(self, seq_len: float) -> None:
        if self._limit and seq_len > self._limit:
            raise SweepError(
                f"seq_len={seq_len} seconds is past the limit of {self.name}, which would drop "
                f"the rest. Use seq_len <= {self._limit}."
            )

    def _extract(self, items: list[Tensor]) -> Batch:
        arrays = [item.cpu().numpy() for item in items]
        features = self._extractor(arrays, sampling_rate=self.sample_rate, return_tensors="pt")
        # Cloned so that the allocator, not NumPy, holds them.
        return Batch((), dict(features)).map(torch.clone)

    def preprocess(self, raw: Batch, generator: torch.Generator) -> Batch:
        return self._extract(list(raw.args[0])).to(raw.args[0].device)


def load(config: HfModel) -> LoadedModel:
    transformers.logging.set_verbosity_error()
    whole = _build(config)
    two_parts = getattr(whole.config, "is_encoder_decoder", False)
    module = whole.get_encoder() if two_parts else whole
    takes = whole.main_input_name
    extractor = None if takes == "input_ids" else _extractor(config.name, whole.config)
    model: LoadedModel
    if takes == "input_ids":
        model = TextModel(module, config.name)
    elif takes == "input_values" and not hasattr(extractor, "num_mel_bins"):
        model = WaveformModel(module, config.name, extractor)
    elif takes in ("input_values", "input_features") and extractor:
        model = FeatureModel(module, config.name, extractor)
    else:
        raise SweepError(
            f"{config.name} takes {takes}, which model=hf cannot make for it. Use model=torch "
            "with a function that builds it, and data=tensors."
        )
    if two_parts:
        model.facts["left_out"] = ["the decoder"]
    model.facts["weights"] = "pretrained" if config.pretrained else "random"
    return model


def _build(config: HfModel) -> Any:
    if (local := Path(config.name) / "config.json").is_file():
        read_definition(local, "config")  # so that a resumed sweep sees a change in it
    try:
        settings = transformers.AutoConfig.from_pretrained(config.name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise SweepError(
            f"Cannot get the config of {config.name}: {one_line(error).split('. ')[0]}. Give a hub "
            "name with its owner, such as openai/whisper-tiny, or a folder with a config.json."
        ) from None
    # A cache of keys and values serves generation, which is not what is measured.
    if hasattr(settings, "use_cache"):
        settings.use_cache = False
    for key, value in config.args.items():
        if not hasattr(settings, key):
            raise SweepError(
                f"model.args.{key}: the config of {config.name} has no such key. "
                + suggest(key, settings.to_dict())
            )
        setattr(settings, key, value)
    kind = getattr(transformers, (settings.architectures or ["AutoModel"])[0], None)
    kind = kind or transformers.AutoModel
    if config.pretrained:
        module: nn.Module = kind.from_pretrained(config.name, config=settings, weights_only=True)
    else:
        module = (
            kind._from_config(settings)
            if hasattr(kind, "_from_config")
            else kind.from_config(settings)
        )
    # Whatever the checkpoint was saved in: `hardware.precision` is autocast over fp32 weights.
    return module.float()


def _extractor(name: str, settings: Any) -> Any:
    """The model's own, or the default of its kind for a folder that has only a config."""
    try:
        return transformers.AutoFeatureExtractor.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError):
        kind = transformers.FEATURE_EXTRACTOR_MAPPING.get(type(settings), None)
        mels = getattr(settings, "num_mel_bins", None)
        is_whisper = settings.model_type == "whisper"
        return kind and kind(**({"feature_size": mels} if is_whisper else {}))
