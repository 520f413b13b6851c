# QLoRA on Qwen3 8B. The other Qwen3 models need only another model.path.
#   peftrun train configs/qwen3_8b_qlora.yaml data.train=FILE --ranks 2
model:
  path: Qwen/Qwen3-8B
  quantization: nf4
adapter:
  rank: 16
  alpha: 32
data:
  train: data/train.jsonl # Yours: see docs/data.md.
  eval: 0.02
  max_length: 4096
train:
  batch_size: 16
  learning_rate: 2e-4
