"""A transducer and a CTC recogniser in one, for the tests of decoding and streaming."""

import sys

import speechbrain as sb
from hyperpyyaml import load_hyperpyyaml


class ASR(sb.Brain):
    def compute_forward(self, batch, stage):
        wavs, lengths = batch.sig
        features = self.modules.normalize(self.hparams.compute_features(wavs), lengths)
        encoded = self.modules.proj_enc(self.modules.enc(self.modules.CNN(features), lengths))
        if stage == sb.Stage.TRAIN:
            predicted = self.modules.dec(self.modules.emb(batch.tokens_bos.data))[0]
            return self.modules.out(self.modules.joint(encoded[:, :, None], predicted[:, None]))
        if hasattr(self.hparams, "test_beam_search"):
            scores = self.modules.out(encoded).log_softmax(-1)
            return sb.decoders.ctc_greedy_decode(scores, lengths, blank_id=0)
        return (self.hparams.wide if stage == sb.Stage.TEST else self.hparams.greedy)(encoded)

    def compute_objectives(self, logits, batch, stage):
        tokens, lengths = batch.tokens
        return self.hparams.cost(logits, tokens, batch.sig.lengths, lengths)


if __name__ == "__main__":
    file, run_opts, overrides = sb.parse_arguments(sys.argv[1:])
    with open(file) as opened:
        hparams = load_hyperpyyaml(opened, overrides)
    ASR(hparams["modules"], hparams["opt_class"], hparams, run_opts).fit(range(1), [])
