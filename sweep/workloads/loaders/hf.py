"""`model=hf`: a Hugging Face audio or text model, from its config."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sweep.config.schema.model import HfModel
from sweep.errors import SweepError, one_line, suggest
from sweep.runner.internals.dispatch import unwatched
from sweep.runner.tensors import type_name
from sweep.workloads.batch import Batch
from sweep.workloads.loaders.hf_config import changed
from sweep.workloads.model import DEFAULT_SAMPLE_RATE, LoadedModel
from sweep.workloads.sources.packages import require
from sweep.workloads.sources.user_code import read_definition

transformers = require("transformers", "hf", "model=hf")
require("transformers.modeling_utils", "hf", "model=hf")

_TOKENS_PER_FRAME = 0.25  # of a simulated transcript: about 12 letters a second
_NOT_OF_THE_CONFIG = ("attn_implementation", "experts_implementation", "dtype", "torch_dtype")


class HubModel(LoadedModel):
    def __init__(self, module: Any, name: str) -> None:
        super().__init__(module)
        self.name = name
        self.config = module.config
        self._dtype = module.dtype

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
        self._limit = max(
            0, getattr(self.config, "max_position_embeddings", 0) or 0
        )  # XLNet's is -1.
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
        self.sample_rate = getattr(self.config, "sampling_rate", None) or (
            extractor.sampling_rate if extractor else DEFAULT_SAMPLE_RATE
        )
        # Codecs take batch x channels x samples.
        is_codec = any(hasattr(self.config, key) for key in ("codebook_size", "audio_channels"))
        self._channels = getattr(self.config, "audio_channels", 1) if is_codec else 0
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
        wavs, mask = wavs.to(self._dtype), self._mask(raw)
        if self._channels:
            wavs, mask = wavs[:, None].repeat(1, self._channels, 1), {}
        return Batch((), {"input_values": wavs, **mask}, labels=labels).to(wavs.device)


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
        with unwatched():  # A prediction's items have no values, and silence has their shape.
            real = (item if type(item) is Tensor else torch.zeros(len(item)) for item in items)
            arrays = [item.cpu().numpy() for item in real]
            features = self._extractor(arrays, sampling_rate=self.sample_rate, return_tensors="pt")
        # Copied so that the allocator, not NumPy, holds them.
        return Batch((), dict(features)).map(
            lambda t: t.to(self._dtype if t.is_floating_point() else t.dtype, copy=True)
        )

    def preprocess(self, raw: Batch, generator: torch.Generator) -> Batch:
        return self._extract(list(raw.args[0])).to(raw.args[0].device)


def load(config: HfModel) -> LoadedModel:
    transformers.logging.set_verbosity_error()
    whole, stand_ins = _build(config)
    two_parts = getattr(whole.config, "is_encoder_decoder", False)
    module = whole.get_encoder() if two_parts else whole
    takes = whole.main_input_name
    with unwatched():  # It works on real arrays, with constants that it makes on import.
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
    model.stand_ins += stand_ins
    if two_parts:
        model.facts["left_out"] = ["the decoder"]
    model.facts["weights"] = "pretrained" if config.pretrained else "random"
    return model


def _build(config: HfModel) -> tuple[Any, list[str]]:
    """The model, and how it differs from what its config says."""
    if (local := Path(config.name) / "config.json").is_file():
        read_definition(local, "config")  # so that a resumed sweep sees a change in it
    try:
        settings = transformers.AutoConfig.from_pretrained(config.name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise SweepError(
            f"Cannot get the config of {config.name}: {one_line(error).split('. ')[0]}. Give a hub "
            "name with its owner, such as openai/whisper-tiny, or a folder with a config.json."
        ) from None
    args = dict(config.args)
    options = {key: args.pop(key) for key in _NOT_OF_THE_CONFIG if key in args}
    dtype = _dtype(options.pop("dtype", options.pop("torch_dtype", None)))
    checkpoints = args.pop("gradient_checkpointing", None)
    settings = changed(settings, args, "model.args")
    stand_ins = []
    # It serves generation, which is not what is measured.
    if getattr(settings, "use_cache", False) and "use_cache" not in args:
        settings.use_cache = False
        if not settings.is_encoder_decoder:
            stand_ins.append("the cache of keys and values is off")
    if vars(settings).pop("gradient_checkpointing", False) and checkpoints is None:
        stand_ins.append("gradient checkpointing, which its config.json asks for, is off")
    kind = getattr(transformers, (settings.architectures or ["AutoModel"])[0], None)
    kind = kind or transformers.AutoModel
    if config.pretrained:
        module = kind.from_pretrained(
            config.name, config=settings, weights_only=True, dtype=dtype, **options
        )
    else:
        build = kind._from_config if hasattr(kind, "_from_config") else kind.from_config
        module = build(settings, dtype=dtype, **options)
    if checkpoints:
        module.gradient_checkpointing_enable()
    # Whatever the checkpoint was saved in: `hardware.precision` is autocast over fp32 weights.
    return module.float() if dtype == torch.float32 else module, stand_ins


def _dtype(name: object) -> torch.dtype:
    kinds = (torch.float32, torch.float16, torch.bfloat16)
    known = {word: kind for kind in kinds for word in (type_name(kind), str(kind)[6:])}
    if (word := str(name or "fp32").lower().removeprefix("torch.")) not in known:
        raise SweepError(
            f"model.args.dtype={name} is not a type of weights. {suggest(word, known)}"
        )
    return known[word]


def _extractor(name: str, settings: Any) -> Any:
    """The model's own, or the default of its kind for a folder that has only a config."""
    try:
        return transformers.AutoFeatureExtractor.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError):
        kind = transformers.FEATURE_EXTRACTOR_MAPPING.get(type(settings), None)
        mels = getattr(settings, "num_mel_bins", None)
        is_whisper = settings.model_type == "whisper"
        return kind and kind(**({"feature_size": mels} if is_whisper else {}))
