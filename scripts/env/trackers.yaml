# MLflow's server and W&B's client, which tests/e2e/test_real_trackers.py logs to.
channels: [conda-forge]
dependencies:
  - python=3.13
  - pip
