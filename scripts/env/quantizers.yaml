# The libraries that write quantized checkpoints, which tests/e2e/test_quantizers.py compares against.
channels: [conda-forge]
dependencies:
  - python=3.13
  - pytorch=2.14=cpu_mkl*
  - pip
