# The conda package, for rattler-build; scripts/package runs it. Its versions are those of scripts/env.
context:
  flavour: ${{ env.get("PEFTRUN_BUILD", default="cpu") }}

package:
  name: peftrun
  version: 0.2.0

source:
  path: ../..

build:
  string: ${{ flavour }}_h${{ hash }}_0
  script:
    file: build.sh
    env:
      PEFTRUN_BUILD: ${{ flavour }}

requirements:
  build:
    - gxx_linux-64 14.*
    - sysroot_linux-64
    - cmake >=3.25,<5
    - ninja 1.*
    - pkg-config
    - llama.cpp 9222.* cpu* # For ggml's library, which is copied: the package needs another MKL than LibTorch.
    - if: flavour == "cuda"
      then:
        - cuda-version 13.0.*
        - cuda-nvcc
  host:
    - if: flavour == "cuda"
      then:
        - libtorch 2.10.0.* cuda130_mkl*
        - cuda-version 13.0.*
        - cuda-cudart-dev
        - cuda-nvrtc-dev
        - cuda-nvtx-dev
        - libcublas-dev
        - libcusolver-dev
        - libcusparse-dev
        - nccl 2.*
      else:
        - libtorch 2.10.0.* cpu_mkl*
    - llvm-openmp # LibTorch's, whose threads the CPU kernels share.
    - openmpi 5.0.*
    - cli11 2.*
    - yaml-cpp 0.8.*
    - spdlog 1.*
    - fmt
    - nlohmann_json 3.*
    - libhwy 1.*
    - pcre2 10.*
    - libutf8proc 2.*
    - libcurl 8.*
    - libiconv
    - openssl 3.*
    - zlib 1.*
    - libparquet 24.*
    - libarrow 24.*
  run:
    - if: flavour == "cuda"
      then: libtorch * cuda130_mkl*
      else: libtorch * cpu_mkl*

tests:
  - package_contents:
      bin: [peftrun]
      files:
        - lib/peftrun/libpeftrun_parquet.so
        - lib/peftrun/libggml-base.so.0
        - share/peftrun/configs/quickstart.yaml
        - share/peftrun/configs/data/home_commands.jsonl
  - script:
      env:
        OMPI_ALLOW_RUN_AS_ROOT: "1"
        OMPI_ALLOW_RUN_AS_ROOT_CONFIRM: "1"
        OMPI_MCA_pml: ob1
        OMPI_MCA_btl: self,sm
      content:
        - peftrun --version
        - mpirun --oversubscribe -n 2 peftrun doctor --device cpu

about:
  summary: Fine-tunes quantized, sharded language models with LoRA, DoRA or SSF
