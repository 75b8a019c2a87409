name: cdfsl
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.15
  - pip
  - pip:
      - --editable .[notebooks]  # PyTorch and the other libraries, from pyproject.toml
