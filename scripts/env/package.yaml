# Builds the conda package.
channels: [conda-forge]
dependencies:
  - rattler-build=0.63
