# QLoRA on Llama 3.3 70B for two 24 GB cards. The frozen weights take about 40 GB, so they are offloaded to host
# memory: have 64 GB of it. docs/benchmarks.md has the plan, which is a prediction.
# The model is gated: accept its licence and set HF_TOKEN.
#   peftrun train configs/llama_70b_two_24gb_cards.yaml data.train=FILE --ranks 2
model:
  path: meta-llama/Llama-3.3-70B-Instruct
  quantization: nf4
adapter:
  rank: 16
  alpha: 32
data:
  train: data/train.jsonl # Yours: see docs/data.md.
  eval: 0.02
  max_length: 2048
train:
  batch_size: 32 # A large step spreads the cost of copying each block in.
  learning_rate: 1e-4
