# llama.cpp: the build links its ggml library for `export`, and the tests run its programs.
channels: [conda-forge]
dependencies:
  - llama.cpp=9222=cpu*
