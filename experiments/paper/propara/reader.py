"""A T5 model whose decoder answers many questions from one encoding, each blind to the others' answers.

All that is asked of a passage is packed into one decoder sequence as a tree of tokens. A token attends to its own
ancestors only, so answers share their prefixes and the keys and values of cross-attention. A question's step reaches
the decoder as a learned bias on cross-attention, by each input token's distance in sentences from that step.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoTokenizer, T5ForConditionalGeneration

from .grids import ACTIONS, NOWHERE, UNKNOWN
from .passages import Passage, Question

Tokens = tuple[int, ...]
Prefix = tuple[int, Question, Tokens]
"""A passage's place in the batch, one of its questions, and the start of an answer."""

SPOKEN = {NOWHERE: "none", UNKNOWN: "unknown"}
REACH = 4  # sentences further than this from a step share a bias
UNSTAMPED = 2 * REACH + 1  # the bias of tokens outside the sentences
HIDDEN = -1e9  # finite, as a row of padding hides everything


@dataclass(frozen=True)
class Encoding:
    states: Tensor
    sentence: Tensor
    """Each token's sentence: from 1, with 0 outside the sentences and -1 for padding."""


class Reader(nn.Module):
    def __init__(self, model: str, *, dropout: float, train_embeddings: bool) -> None:
        super().__init__()
        config = AutoConfig.from_pretrained(model, dropout_rate=dropout)
        if config.dense_act_fn == "gelu_new":
            config.dense_act_fn = "gelu_pytorch_tanh"  # the same function in one kernel
        self.tokenizer = AutoTokenizer.from_pretrained(model)
        self.t5 = T5ForConditionalGeneration.from_pretrained(model, config=config, attn_implementation="eager")
        for layer in (self.t5.shared, self.t5.encoder.embed_tokens, self.t5.decoder.embed_tokens, self.t5.lm_head):
            layer.requires_grad_(train_embeddings)
        self.step_bias = nn.Parameter(_first_step_bias(config.num_decoder_layers, config.num_heads))
        self.end: int = config.eos_token_id
        self._action_tokens = [self._tokens(action)[0] for action in ACTIONS]
        self._action_cue = self._tokens("status")[0]

    def spell(self, location: str) -> Tokens:
        return (*self._tokens(SPOKEN.get(location, location)), self.end)

    def text(self, tokens: Tokens) -> str:
        text = self.tokenizer.decode(list(tokens), skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return str(text).strip()

    def encode(self, passages: Sequence[Passage]) -> Encoding:
        tokens, sentences = [], []
        for passage in passages:
            parts = [*enumerate(map(self._tokens, (passage.preamble, *passage.sentences))), (0, (self.end,))]
            tokens.append([token for _, part in parts for token in part])
            sentences.append([number for number, part in parts for _ in part])
        sentence = self._padded(sentences, -1)
        states = self.t5.encoder(input_ids=self._padded(tokens, 0), attention_mask=sentence >= 0).last_hidden_state
        return Encoding(states, sentence)

    def decode(self, encoding: Encoding, prefixes: Sequence[Prefix]) -> Tensor:
        """The decoder's state after each prefix, `[prefix, width]`, for `action_scores` or `token_scores`."""
        trees = [_Tree(self.t5.config.decoder_start_token_id, self._action_cue) for _ in encoding.states]
        places = [trees[row].add(question, tokens) for row, question, tokens in prefixes]
        decoder: Any = self.t5.decoder

        visible = torch.zeros(len(trees), *[max(len(tree.tokens) for tree in trees)] * 2, dtype=torch.bool)
        for row, tree in enumerate(trees):
            pairs = [(place, ancestor) for place, path in enumerate(tree.paths) for ancestor in path]
            visible[row, [place for place, _ in pairs], [ancestor for _, ancestor in pairs]] = True
        visible = visible.to(self.step_bias.device)
        depth = (visible.sum(-1) - 1).clamp(min=0)
        deepest = int(depth.max()) + 1
        by_depth = decoder.block[0].layer[0].SelfAttention.compute_bias(deepest, deepest)[0]
        self_bias = by_depth[:, depth[:, :, None], depth[:, None, :]].masked_fill(~visible, HIDDEN).transpose(0, 1)

        step = self._padded([[question.step for question in tree.questions] for tree in trees], 0)
        kind = self._padded([[question.kind == "action" for question in tree.questions] for tree in trees], 0)
        sentence = encoding.sentence[:, None, :]
        stamp = torch.where(sentence > 0, (sentence - step[..., None]).clamp(-REACH, REACH) + REACH, UNSTAMPED)
        stamps = nn.functional.one_hot(stamp + kind[..., None] * (UNSTAMPED + 1), self.step_bias.shape[1]).float()

        states: Tensor = decoder.dropout(decoder.embed_tokens(self._padded([tree.tokens for tree in trees], 0)))
        for block, step_bias in zip(decoder.block, self.step_bias, strict=True):
            cross_bias = (stamps @ step_bias).masked_fill(sentence[..., None] < 0, HIDDEN).permute(0, 3, 1, 2)
            steps = torch.arange(states.shape[1])  # transformers 5.0 needs them, even with the biases given
            states = block(states, None, self_bias, encoding.states, None, cross_bias, cache_position=steps)[0]
        wanted: Tensor = decoder.dropout(decoder.final_layer_norm(states[[row for row, _, _ in prefixes], places]))
        if self.t5.config.scale_decoder_outputs:  # the first T5 models, whose output layer is their embedding
            return wanted / math.sqrt(wanted.shape[-1])
        return wanted

    def action_scores(self, states: Tensor) -> Tensor:
        """Log probabilities of the six actions."""
        return nn.functional.linear(states, self.t5.lm_head.weight[self._action_tokens]).log_softmax(-1)

    def token_scores(self, states: Tensor) -> Tensor:
        """Log probabilities of a location's next token."""
        return nn.functional.linear(states, self.t5.lm_head.weight).log_softmax(-1)

    def _tokens(self, text: str) -> Tokens:
        return tuple(self.tokenizer(text, add_special_tokens=False)["input_ids"])

    def _padded(self, rows: Sequence[Sequence[int]], filler: int) -> Tensor:
        tensors = [torch.tensor(row, dtype=torch.long) for row in rows]
        return pad_sequence(tensors, batch_first=True, padding_value=filler).to(self.step_bias.device)


class _Tree:
    """One passage's decoder sequence. A step's location follows the start token, and its action a cue after that."""

    def __init__(self, start: int, action_cue: int) -> None:
        self._start, self._action_cue = start, action_cue
        self._places: dict[tuple[Question, Tokens], int] = {}
        self.tokens: list[int] = []
        self.questions: list[Question] = []
        self.paths: list[list[int]] = []

    def add(self, question: Question, prefix: Tokens) -> int:
        if (question, prefix) not in self._places:
            if prefix:
                token, ancestors = prefix[-1], self.paths[self.add(question, prefix[:-1])]
            elif question.kind == "action":
                token, ancestors = self._action_cue, self.paths[self.add(Question("location", question.step), ())]
            else:
                token, ancestors = self._start, []
            self._places[question, prefix] = len(self.tokens)
            self.paths.append([*ancestors, len(self.tokens)])
            self.tokens.append(token)
            self.questions.append(question)
        return self._places[question, prefix]


def _first_step_bias(layers: int, heads: int) -> Tensor:
    """`[layer, kind and stamp, head]`. Heads start with different views: the step itself, the story so far, or all."""
    views = torch.zeros(3, UNSTAMPED + 1)
    views[0, REACH] = 5.0
    views[1, : REACH + 1] = torch.linspace(0.0, 3.0, REACH + 1)
    views[:2, REACH + 1 : UNSTAMPED] = -4.0
    return torch.stack([views[(torch.arange(heads) + layer) % 3].T.repeat(2, 1) for layer in range(layers)])
