"""Train a token classifier through the BIO rule with Hugging Face's Trainer, on labels as its collator pads them."""

import tempfile

import numpy as np
import torch
from transformers import BertConfig, BertForTokenClassification, Trainer, TrainingArguments, set_seed
from transformers.trainer_callback import PrinterCallback

import jointwise as jw
from jointwise.torch import JointLayer

# A tiny model stands in for a pretrained one. Its tokens: [PAD], [CLS], met, Ada, Love, ##lace.
set_seed(0)
config = BertConfig(
    vocab_size=6, hidden_size=16, num_hidden_layers=1, num_attention_heads=1, id2label={0: "O", 1: "B-PER", 2: "I-PER"}
)
model = BertForTokenClassification(config)
rows = [
    {"input_ids": [1, 3, 4, 5, 2, 3], "labels": [-100, 1, 2, -100, 0, 1]},
    {"input_ids": [1, 2, 4, 5, 0, 0], "labels": [-100, 0, 1, -100, -100, -100]},
]

schema = jw.Schema(decisions={"tag": jw.Decision(labels=config.id2label, over=["token"])}, rules=["bio(tag)"])
layer = JointLayer(schema, input="logits", invalid_gold="skip")


def loss(outputs, labels, num_items_in_batch=None):
    total = layer({"tag": outputs.logits}, {"tag": labels}, skip={"token": labels == -100}, reduction="sum")
    return total / (num_items_in_batch or len(labels))


with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder, max_steps=40, learning_rate=0.01, save_strategy="no", disable_tqdm=True, use_cpu=True
    )
    trainer = Trainer(model, arguments, train_dataset=rows * 4, compute_loss_func=loss)
    trainer.remove_callback(PrinterCallback)
    trainer.train()

tokens = np.array([rows[0]["input_ids"]])
logits = model.eval()(torch.tensor(tokens)).logits
(spans,) = layer.decode({"tag": logits}, skip={"token": np.isin(tokens, [0, 1, 5])}).spans("tag")
print([span[:3] for span in spans])

# Output:
# [(1, 3, 'PER'), (5, 6, 'PER')]
