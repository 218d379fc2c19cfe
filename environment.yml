# From this folder: conda env create -f environment.yml && conda activate livelab && livelab lab
# The bounds are pyproject.toml's, so that pip keeps what conda installs.
name: livelab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - jupyterlab>=4.4,<5
  - jupyter-server-proxy>=4.4,<5
  - ipykernel>=6.31,<7
  - ipywidgets>=8.1.5,<9
  - ipywebrtc>=0.6,<0.7
  - anywidget>=0.11,<0.12
  - numpy>=2,<3
  - pandas>=2.2.3,<4
  - matplotlib-base>=3.9,<4
  - pillow>=11,<14
  - pip
  - pip:
      # livelab, and with it the rest: ADK, google-genai, PyAV and the speech libraries
      - --editable .[voice]
