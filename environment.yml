# From this folder: conda env create -f environment.yml && conda activate livelab && livelab lab
# The libraries come through pip, since conda-forge lacks ADK and trails the releases that we need.
name: livelab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  - pip:
      - --editable .[voice]
