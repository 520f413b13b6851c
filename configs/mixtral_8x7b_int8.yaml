# LoRA on Mixtral 8x7B's attention and experts, all in int8. The frozen weights take about 47 GB, divided among
# the ranks, and each rank also holds two gathered blocks of 1.5 GB.
#   peftrun train configs/mixtral_8x7b_int8.yaml data.train=FILE --ranks 4
model:
  path: mistralai/Mixtral-8x7B-Instruct-v0.1
  quantization: int8
adapter:
  rank: 16
  alpha: 32
  targets: all-linear # The routers stay frozen.
data:
  train: data/train.jsonl # Yours: see docs/data.md.
  eval: 0.02
train:
  batch_size: 32
  learning_rate: 1e-4
  router_aux_loss: 0.02
