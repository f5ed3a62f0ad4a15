site_name: xdiff
site_description: Learn a stochastic differential equation from sampled paths held in xarray
theme:
  name: mkdocs
  highlightjs: false
nav:
  - Getting started: index.md
  - Guide:
      - data.md
      - covariates.md
      - variables.md
      - forecasts.md
      - families.md
      - results.md
      - summary.md
      - command.md
      - big-data.md
      - examples.md
  - Methods:
      - choosing.md
      - likelihood.md
      - corrections.md
      - papers.md
  - Benchmarks:
      - accuracy.md
      - speed.md
      - reproduction.md
  - Reference:
      - api.md
      - file-format.md
      - limits.md
      - architecture.md
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            show_root_heading: true
            show_source: false
            members_order: source
