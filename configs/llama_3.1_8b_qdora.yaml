# QDoRA on Llama 3.1 8B. Its frozen weights take about 5.7 GB, divided among the ranks.
# The model is gated: accept its licence and set HF_TOKEN.
#   peftrun train configs/llama_3.1_8b_qdora.yaml data.train=FILE --ranks 2
model:
  path: meta-llama/Llama-3.1-8B-Instruct
  quantization: nf4
adapter:
  type: dora
  rank: 16
  alpha: 32
data:
  train: data/train.jsonl # Yours: see docs/data.md.
  eval: 0.02
train:
  batch_size: 16
  learning_rate: 1e-4
  eval_every: 0.25epoch
