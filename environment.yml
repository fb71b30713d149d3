# From the checkout: conda env create -f environment.yml
name: op-workbench
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - cxx-compiler
  - cmake>=3.20
  - ninja
  - numpy>=2.2.5
  - ml_dtypes>=0.5
  - cloudpickle>=3.0
  - ipywidgets>=8.1
  - ipython>=8.18
  - matplotlib-base>=3.9
  - psutil>=5.9
  - pygments>=2.17
  - safetensors>=0.5
  - tqdm>=4.66
  - jupyterlab>=4
  - pytest>=8
  - nbval>=0.11
  - pip
  - pip:
      - .
