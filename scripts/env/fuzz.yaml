# The compiler of scripts/fuzz, with libFuzzer and the sanitizers. The libraries come from cpu.yaml.
channels: [conda-forge]
dependencies:
  - clang-22=22.1
  - compiler-rt22=22.1
  - llvm-tools-22=22.1  # The symbolizer.
