# LoRA on the attention of Dolly v2 3B, a GPT-NeoX, in int8. It has no chat template, so give it rows with
# `instruction`, `input` and `output`, or with `prompt` and `completion`.
#   peftrun train configs/dolly_v2_3b_lora.yaml data.train=FILE --ranks 2
model:
  path: databricks/dolly-v2-3b
  quantization: int8
adapter:
  rank: 8
  alpha: 16
  dropout: 0.05
  targets: [query_key_value]
data:
  train: data/train.jsonl # Yours: see docs/data.md.
  eval: 0.02
  max_length: 1024
train:
  batch_size: 16
  learning_rate: 2e-4
