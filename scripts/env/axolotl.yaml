# axolotl, which tests/e2e/test_axolotl.py compares against. It pins other versions than reference.yaml has.
channels: [conda-forge]
dependencies:
  - python=3.11
  - pytorch=2.13=cpu_mkl*
  - pip
