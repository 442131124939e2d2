channels:
  - conda-forge
dependencies:
  - python=3.12
  - jupyterlab>=4.2
  - numpy
  - pip
