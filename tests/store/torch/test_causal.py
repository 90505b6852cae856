"""Packed rows in real transformers."""

import numpy as np
import pytest
import torch
import transformers

import chunkwell as cw
from chunkwell.torch import CausalCollator, Loader
from sequence_oracles import segments_of
from support import write

SIZES = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


@pytest.fixture
def ds(new_path):
    rng = np.random.default_rng(0)
    tokens = [rng.integers(2, 50, size) for size in rng.integers(2, 20, 12)]
    schema = {"input_ids": cw.Tensor("uint16", (None,)), "answer": cw.Tensor("bool", (None,))}
    return write(new_path(), schema, {"input_ids": tokens, "answer": [one > 20 for one in tokens]})


def tiny(family, attention="sdpa"):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        family, **SIZES, initializer_range=0.5, intermediate_size=8
    )
    return transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation=attention
    ).eval()


@pytest.mark.parametrize("split", [True, False])
@pytest.mark.parametrize(
    ("family", "attention"), [("llama", "sdpa"), ("llama", "eager"), ("gpt2", "sdpa")]
)
def test_a_packed_batch_has_the_loss_of_its_documents_run_alone(ds, family, attention, split):
    model = tiny(family, attention)
    packed = ds.pack(["input_ids", "answer"], 32, split=split, separator=1, seed=0)
    (batch,) = Loader(packed, 99, collate_fn=CausalCollator(mask="answer"))
    losses = []
    for tokens, is_answer in zip(
        *(segments_of(packed[:], n) for n in ("input_ids", "answer")), strict=True
    ):
        alone = torch.tensor(tokens.astype(int))
        each = torch.nn.functional.cross_entropy(
            model(alone[None]).logits[0, :-1], alone[1:], reduction="none"
        )
        losses += each[is_answer[1:]].tolist()
    assert model(**batch).loss.item() == pytest.approx(np.mean(losses), 1e-5)
    del batch["position_ids"]
    assert model(**batch).loss.item() != pytest.approx(np.mean(losses), 1e-3)


def test_a_trainer_takes_a_packed_view_and_names_a_column_that_it_dropped(ds, tmp_path):
    packed, model = ds.pack(["input_ids", "answer"], 32), tiny("llama")
    settings = transformers.TrainingArguments(tmp_path, use_cpu=True, report_to="none")
    trainer = transformers.Trainer(model, settings, CausalCollator(), packed)
    loss = model(**CausalCollator()(list(packed))).loss.item()
    assert trainer.evaluate(packed)["eval_loss"] == pytest.approx(loss, 1e-5)
    trainer.data_collator = CausalCollator(mask="answer")
    with pytest.raises(cw.UsageError, match=r"needs 'answer'.*remove_unused_columns"):
        trainer.train()


def test_stored_labels_are_kept(new_path):
    schema = dict.fromkeys(["input_ids", "labels"], cw.Tensor("int32", (None,)))
    columns = {"input_ids": [[5, 6, 0], [7, 8]], "labels": [[-100, -100, 0], [7, 8]]}
    rows = list((ds := write(new_path(), schema, columns)).pack(list(schema), 6))
    assert CausalCollator()(rows)["labels"].tolist() == [[-100, -100, 0, -100, 8, -100]]
    with pytest.raises(cw.UsageError, match="negative values"):
        CausalCollator(mask="labels")(rows)
    with pytest.raises(cw.UsageError, match=r"ds\.pack"):
        CausalCollator()(list(ds))
