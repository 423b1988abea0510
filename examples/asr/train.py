"""Trains a recogniser of characters: python train.py hparams/conformer.yaml --data_folder=..."""

import sys
from typing import Any

import speechbrain as sb
import torch
from hyperpyyaml import load_hyperpyyaml


class ASR(sb.Brain):
    def augments(self, stage: sb.Stage) -> bool:
        return stage == sb.Stage.TRAIN and self.optimizer_step > self.hparams.augment_warmup

    def compute_forward(self, batch: Any, stage: sb.Stage) -> Any:
        batch = batch.to(self.device)
        (wavs, lengths), (prompt, _) = batch.sig, batch.tokens_bos
        if self.augments(stage):
            wavs, lengths = self.hparams.wav_augment(wavs, lengths)
            prompt = self.hparams.wav_augment.replicate_labels(prompt)
        frames = self.modules.CNN(self.hparams.compute_features(wavs))
        encoded, decoded = self.modules.Transformer(frames, prompt, lengths)
        by_frame = self.modules.ctc_lin(encoded).log_softmax(-1)
        by_token = self.modules.seq_lin(decoded).log_softmax(-1)
        if stage != sb.Stage.TRAIN:
            self.hypotheses = self.hparams.test_search(encoded, lengths)[0]
        return by_frame, by_token, lengths

    def compute_objectives(self, predictions: Any, batch: Any, stage: sb.Stage) -> torch.Tensor:
        by_frame, by_token, lengths = predictions
        labels = (*batch.tokens, *batch.tokens_eos)
        if self.augments(stage):
            labels = self.hparams.wav_augment.replicate_multiple_labels(*labels)
        ctc = self.hparams.ctc_cost(by_frame, labels[0], lengths, labels[1])
        attention = sb.nnet.losses.nll_loss(by_token, labels[2], labels[3])
        return self.hparams.ctc_weight * ctc + (1 - self.hparams.ctc_weight) * attention


def dataio_prepare(hparams: dict[str, Any]) -> Any:
    def spell(text: str) -> Any:
        ids = [3 + ord(letter) % (hparams["output_neurons"] - 3) for letter in text]
        marked = (ids, [hparams["bos_index"], *ids], [*ids, hparams["eos_index"]])
        return tuple(map(torch.tensor, marked))

    data = sb.dataio.dataset.DynamicItemDataset.from_csv(hparams["train_csv"])
    data.add_dynamic_item(sb.dataio.dataio.read_audio, takes="wav", provides="sig")
    data.add_dynamic_item(spell, takes="wrd", provides=["tokens", "tokens_bos", "tokens_eos"])
    data.set_output_keys(["id", "sig", "tokens", "tokens_bos", "tokens_eos"])
    return data


if __name__ == "__main__":
    hparams_file, run_opts, overrides = sb.parse_arguments(sys.argv[1:])
    with open(hparams_file, encoding="utf-8") as file:
        hparams = load_hyperpyyaml(file, overrides)
    sb.create_experiment_directory(hparams["output_folder"], hparams_file, overrides)
    train_data = dataio_prepare(hparams)
    if hparams["freeze_front_end"]:
        hparams["CNN"].requires_grad_(False)
    brain = ASR(
        hparams["modules"], hparams["opt_class"], hparams, run_opts, hparams["checkpointer"]
    )
    brain.fit(
        hparams["epoch_counter"], train_data, train_loader_kwargs=hparams["train_dataloader_opts"]
    )
