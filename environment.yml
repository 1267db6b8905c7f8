# From the top of a checkout: micromamba create -f environment.yml
name: vllm-workbook
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - git
  - make
  - pip:
      - --constraint data/locks/host.txt
      - --editable .[dev]
